from aiohttp import web

from router.gateway import Gateway
from router.server.visits import Door


def attach(app: web.Application, door: Door, gateway: Gateway) -> None:
    pass
