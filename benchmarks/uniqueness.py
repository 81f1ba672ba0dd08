"""The ordering against igraph on many DAGs: python -m benchmarks.uniqueness"""

from tests.core.dags import FAMILIES, compare_with_igraph


def main():
    for (name, (make, text_of)), count in zip(FAMILIES.items(), (12_000, 6_000, 6_000)):
        classes = compare_with_igraph(make, text_of, count, seed=1)
        print(f"{name}: {count:,} graphs, each shuffled twice, fall into igraph's {classes:,} classes")


if __name__ == "__main__":
    main()
