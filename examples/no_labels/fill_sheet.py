"""Stands in for a person, who can look each order up. It labels the rows of a sheet."""

import csv
import sys
from pathlib import Path

from provider import days_until_delivery

path = Path(sys.argv[1])
with path.open(encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
for row in rows:
    row["label"] = "yes" if f" {days_until_delivery(row['input'])} " in row["output"] else "no"
with path.open("w", encoding="utf-8", newline="") as file:
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
