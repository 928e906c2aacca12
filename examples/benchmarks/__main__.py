"""Run the accuracy, relevance and speed benchmarks, and print Markdown tables."""

import sys

from . import common, speed, suite, synthetic

if __name__ == "__main__":
    common.parser(__doc__).parse_args()  # only the options that all three take
    for heading, part in [
        ("Accuracy", suite),
        ("Relevance", synthetic),
        ("Speed", speed),
    ]:
        print(f"## {heading}\n")
        part.main(sys.argv[1:])
