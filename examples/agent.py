"""Loads data into a scratch kernel once, and then runs several queries on it."""

from pathlib import Path

import kernelyard

with kernelyard.Client() as client, client.scratch() as kernel:
    kernel.write("sales.csv", Path(__file__).with_name("sales.csv").read_bytes())
    kernel.eval("import pandas as pd; sales = pd.read_csv('sales.csv')")

    print(kernel.eval("sales.groupby('region')[['units']].sum()").text)
    plot = kernel.eval("sales.groupby('month').units.sum().plot();")
    print(f"{len(plot.images)} image, {plot.images[0].media_type}")

    kernel.eval("sales.describe().to_csv('summary.csv')")
    print("Published", kernel.publish("summary.csv").sha256)
