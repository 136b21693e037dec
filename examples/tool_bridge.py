"""A cell calls a function in the client, so the sandbox needs no network access and no credentials."""

from typing import Any

import kernelyard

RATES = {"EUR": 1.1, "GBP": 1.3}


def get_rate(args: dict[str, Any]) -> float:
    if args["currency"] not in RATES:
        raise PermissionError("This currency is not approved.")
    return RATES[args["currency"]]


CODE = """
for currency in ("EUR", "GBP", "XYZ"):
    try:
        print(currency, tool("rate", {"currency": currency}))
    except ToolError as error:
        print(currency, error)
"""

with kernelyard.Client() as client, client.scratch() as kernel:
    print(kernel.eval(CODE, tools={"rate": get_rate}).text)
