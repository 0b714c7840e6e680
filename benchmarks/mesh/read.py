"""CPU time to read and check cubes of tetrahedra, beside Gmsh and meshio, which only read: python read.py BACKSOLVE"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gmsh
import meshio


def seconds(job: Callable[[], object]) -> float:
    before = sum(os.times()[:4])
    job()
    return sum(os.times()[:4]) - before


def main() -> None:
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    with tempfile.TemporaryDirectory() as folder:
        problem, path = Path(folder, "problem.toml"), f"{folder}/cube.msh"
        problem.write_text('domain.mesh = "cube.msh"')
        check = partial(subprocess.run, [sys.argv[1], "check", problem], check=True, capture_output=True)
        for nodes in (32, 63):
            gmsh.clear()
            gmsh.model.occ.addBox(0, 0, 0, 1, 1, 1)
            gmsh.model.occ.synchronize()
            gmsh.option.setNumber("Mesh.MeshSizeMin", 1 / (nodes - 1))
            gmsh.option.setNumber("Mesh.MeshSizeMax", 1 / (nodes - 1))
            gmsh.model.mesh.setTransfiniteAutomatic(recombine=False)
            gmsh.model.mesh.generate(3)
            cells = len(gmsh.model.mesh.getElementsByType(4)[0])
            for binary in (0, 1):
                gmsh.option.setNumber("Mesh.Binary", binary)
                gmsh.write(path)
                gmsh.clear()
                jobs = [check, partial(gmsh.merge, path), partial(meshio.read, path, "gmsh")]
                print(cells, ["text", "binary"][binary], *(f"{seconds(job):.2f}" for job in jobs), sep="\t")


if __name__ == "__main__":
    main()
