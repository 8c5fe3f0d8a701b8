"""Reads a dataset from a Parquet file, leaving out the index columns that pandas adds."""

import io
from pathlib import Path

from pytest_agentopt.core.datasets import base
from pytest_agentopt.core.readers.sheet import check_column_names


def read(path: Path, data: bytes) -> base.Lines:
    rows: list[dict[str, object]] = []
    with base.optional_library("pyarrow.parquet", "parquet", path) as parquet:
        file, unpacked = parquet.ParquetFile(io.BytesIO(data)), 0
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        base.check_unpacked(sum(group.total_byte_size for group in groups), path)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        check_column_names(names, path)
        for batch in file.iter_batches(batch_size=256, columns=names):
            base.check_unpacked(unpacked := unpacked + batch.nbytes, path)
            rows += batch.to_pylist()
            if len(rows) > base.MAX_DATAPOINTS:
                break
    return enumerate(rows, start=1)
