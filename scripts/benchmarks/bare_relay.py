"""The least that a Python gateway could do: pass the bytes on, with aiohttp on uvloop."""

import sys

import aiohttp
import uvloop
from aiohttp import web


async def application(url, key):
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    session = aiohttp.ClientSession(url, headers=headers)

    async def relay(request):
        async with session.post(request.path, data=await request.read()) as reply:
            if reply.content_type == "application/json":
                return web.Response(
                    body=await reply.read(), status=reply.status, content_type=reply.content_type
                )
            response = web.StreamResponse(headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for data in reply.content.iter_any():
                await response.write(data)
            return response

    app = web.Application(client_max_size=2**25)
    app.router.add_post("/v1/chat/completions", relay)
    return app


if __name__ == "__main__":
    port, url, key = sys.argv[1:]
    loop = uvloop.new_event_loop()
    web.run_app(application(url, key), host="127.0.0.1", port=int(port), access_log=None, loop=loop)
