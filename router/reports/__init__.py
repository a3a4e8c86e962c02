"""Where the money went: totals, advice, and calls on their way in and out of the ledger."""
