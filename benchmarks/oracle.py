"""Every sample of torch's op_db and module_db: python -m benchmarks.oracle [NAME ...]"""

import sys

from tests.core.oracle import judge

if __name__ == "__main__":
    counts, faults = judge(lambda index, name: name in sys.argv[1:] or not sys.argv[1:])
    print(*faults, *(f"{way}: {count} {verdict}" for (way, verdict), count in sorted(counts.items())), sep="\n")
    sys.exit(bool(faults))
