"""What a TorchScript file holds."""

import re
import zipfile

import torch


def assert_only_stock_operations(path):
    """`export_opnames` does not follow a call through an interface, so the file's code is read too."""
    assert all(name.startswith(("aten::", "prim::")) for name in torch.jit.export_opnames(torch.jit.load(path)))
    with zipfile.ZipFile(path) as archive:
        code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".py")).decode()
    assert {"prim"} <= set(re.findall(r"\bops\.(\w+)\.", code)) <= {"aten", "prim"}
