"""Serving only those items of HDF5 files that a stream's events own. Tiled's own reader cuts out just one range."""

from typing import Any

import numpy as np

PICKED_HDF5 = "application/x-hdf5;items=picked"


class PickedHdf5:
    """A Tiled adapter. It takes the parameters of Tiled's own for HDF5, and the `items` of the join to keep."""

    @classmethod
    def from_catalog(cls, source: Any, node: Any, /, items: list[list[int]], slice: str, **how: Any) -> Any:
        from tiled.adapters.array import ArrayAdapter
        from tiled.adapters.hdf5 import HDF5ArrayAdapter
        from tiled.ndslice import NDSlice
        from tiled.utils import path_from_uri

        paths = [path_from_uri(asset.data_uri) for asset in sorted(source.assets, key=lambda asset: asset.num)]
        join = HDF5ArrayAdapter.lazy_load_hdf5_array(*paths, **how)[tuple(NDSlice.from_numpy_str(slice))]
        picked = join[np.concatenate([np.arange(*ends) for ends in items])].reshape(source.structure.shape)
        picked = picked.astype(source.structure.data_type.to_numpy_dtype(), casting="safe")
        return ArrayAdapter(picked, source.structure, metadata=node.metadata_, specs=node.specs)
