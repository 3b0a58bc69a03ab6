import h5py
import netCDF4
import numpy
import pyarrow
import pyarrow.parquet
import pytest


async def read(live, name):
    return (await live.call("read", path=name)).result


async def test_hdf5_is_described_without_loading_it(live, workspace):
    with h5py.File(workspace / "run.h5", "w") as file:
        data = file.create_dataset("fields/T", (10**6, 10**6), "f4", chunks=(10, 10), fillvalue=7)
        data.attrs["units"] = "K"
        file["fields/loop"] = file
    text = (await read(live, "run.h5")).text
    assert "/fields/T: float32 shape (1000000, 1000000); first values 7.0" in text
    assert "@units = K" in text


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
async def test_netcdf(live, workspace, form):
    with netCDF4.Dataset(workspace / "a.nc", "w", format=form) as file:
        file.createDimension("time", 3)
        variable = file.createVariable("p", "f8", ("time",))
        variable[:], variable.units = [1, 2, 3], "hPa"
    text = (await read(live, "a.nc")).text
    assert "p: float64 (time) shape (3,); first values 1.0, 2.0, 3.0\n  @units = hPa" in text


async def test_parquet(live, workspace):
    pyarrow.parquet.write_table(
        pyarrow.table({"t": pyarrow.array(range(1000), "timestamp[ns]"), "n": range(1000)}),
        workspace / "a.parquet",
    )
    text = (await read(live, "a.parquet")).text
    assert "1,000 rows" in text
    assert "n: int64; first values 0, 1, 2, 3, 4, …" in text


class Loud:
    def __reduce__(self):
        return print, ("UN" + "PICKLED",)


async def test_numpy_is_never_unpickled(live, workspace):
    numpy.savez(workspace / "a.npz", x=numpy.eye(2), y=numpy.array([Loud()]))
    text = (await read(live, "a.npz")).text
    assert "x: float64 shape (2, 2); first values 1.0, 0.0, 0.0, 1.0" in text
    assert ("pickled objects" in text, "UNPICKLED" in text) == (True, False)


async def test_a_damaged_file_gets_one_message(live, clio):
    clio.write("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(100))
    result = await read(live, "a.h5")
    assert result.is_error
    assert result.text.startswith("Could not describe a.h5")
