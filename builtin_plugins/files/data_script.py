"""Describes a data file in bounded memory: data_script KIND PATH SKIPPED. It runs by itself."""

import resource
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

MAX_LINES, MAX_VALUES, MAX_ATTRIBUTES, MAX_TEXT = 300, 5, 12, 120
MAX_MEMORY_BYTES = 2 << 30


def brief(value: Any) -> str:
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    text = " ".join(str(value).split())
    return text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…"


def attributes(pairs: Mapping[Any, Any]) -> Iterator[str]:
    for name in sorted(pairs, key=lambda name: name not in ("units", "unit"))[:MAX_ATTRIBUTES]:
        yield f"  @{brief(name)} = {brief(pairs[name])}"
    if len(pairs) > MAX_ATTRIBUTES:
        yield f"  and {len(pairs) - MAX_ATTRIBUTES} more attributes"


def listed(values: Iterable[Any], total: int) -> str:
    return ", ".join(map(brief, values)) + (", …" if total > MAX_VALUES else "")


def array(name: str, data: Any, dimensions: str = "") -> str:
    """Read only the start of the last axis."""
    shape, head = data.shape or (), f"{name}: {data.dtype}{dimensions} shape {data.shape}"
    if data.shape is None or 0 in shape:
        return head
    try:
        values = data[(0,) * (len(shape) - 1) + (slice(MAX_VALUES),)] if shape else [data[()]]
    except (OSError, RuntimeError, MemoryError, TypeError) as error:
        return f"{head}; its values can't be read ({brief(error)})"
    return f"{head}; first values {listed(values, data.size)}"


def hdf5(path: str) -> Iterator[str]:
    import h5py

    def walk(group: Any, above: list[Any]) -> Iterator[str]:
        for name in group:
            link, place = group.get(name, getlink=True), f"{group.name.rstrip('/')}/{name}"
            if not isinstance(link, h5py.HardLink):
                yield f"{place}: a link to {getattr(link, 'filename', '')}{link.path}"
                continue
            item = group[name]
            yield array(place, item) if isinstance(item, h5py.Dataset) else f"{place}/"
            yield from attributes(item.attrs)
            if isinstance(item, h5py.Group) and item not in above:
                yield from walk(item, [*above, item])

    with h5py.File(path, "r", locking=False) as file:
        yield "HDF5"
        yield from attributes(file.attrs)
        yield from walk(file, [file])


def netcdf(path: str) -> Iterator[str]:
    import netCDF4

    def walk(group: Any) -> Iterator[str]:
        sizes = ", ".join(f"{name}={len(size)}" for name, size in group.dimensions.items())
        yield f"{group.path} dimensions: {sizes or 'none'}"
        yield from attributes(group.__dict__)
        for name, variable in group.variables.items():
            yield array(name, variable, f" ({', '.join(variable.dimensions)})")
            yield from attributes(variable.__dict__)
        for child in group.groups.values():
            yield from walk(child)

    with netCDF4.Dataset(path) as file:
        yield f"NetCDF ({file.data_model})"
        yield from walk(file)


def parquet(path: str) -> Iterator[str]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    rows = file.metadata.num_rows
    yield f"Parquet: {rows:,} rows, {file.num_row_groups} row groups"
    for field in file.schema_arrow:
        try:
            batches = file.iter_batches(MAX_VALUES, columns=[field.name], use_threads=False)
            columns = [batch[0] for batch in islice(batches, 1)]
            # Python has no nanoseconds.
            columns = [c.cast("string") if "[ns" in str(c.type) else c for c in columns]
            values = f"first values {listed((v for c in columns for v in c.to_pylist()), rows)}"
        except (ValueError, NotImplementedError, OSError) as error:
            values = f"its values can't be read ({brief(error)})"
        yield f"{field.name}: {field.type}; {values}"
        yield from attributes(field.metadata or {})


def npy_stream(name: str, stream: Any) -> str:
    """The header is read apart, so that nothing is unpickled and no whole array is loaded."""
    import numpy

    is_first_version = numpy.lib.format.read_magic(stream) == (1, 0)
    read_header = f"read_array_header_{1 if is_first_version else 2}_0"
    shape, is_fortran, kind = getattr(numpy.lib.format, read_header)(stream)
    head, size = f"{name}: {kind} shape {shape}", int(numpy.prod(shape))
    if kind.hasobject:
        return f"{head}; it holds pickled objects, which are never loaded"
    data = stream.read(min(size, MAX_VALUES) * kind.itemsize)
    order = " (by columns)" if is_fortran else ""
    return (
        f"{head}; first values{order} {listed(numpy.frombuffer(data, kind), size)}"
        if data
        else head
    )


def npy(path: str) -> Iterator[str]:
    with open(path, "rb") as stream:
        yield npy_stream("NumPy array", stream)


def npz(path: str) -> Iterator[str]:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        yield "NumPy archive"
        for name in archive.namelist():
            with archive.open(name) as stream:
                yield npy_stream(name[:-4], stream) if name.endswith(".npy") else name


def main(kind: str, path: str, skipped: str) -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    readers = {reader.__name__: reader for reader in (hdf5, netcdf, parquet, npy, npz)}
    try:
        for number, line in enumerate(islice(readers[kind](path), int(skipped), None)):
            if number == MAX_LINES:
                print(f"[For more, use offset {int(skipped) + MAX_LINES + 1}.]")
                break
            print(line, flush=True)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {brief(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
