"""Has Gmsh write the meshes that crates/mesh is tested on: python tools/make_test_meshes.py [FOLDER]

With a folder, every combination of shape, order and format goes there instead, for the test that reads
BACKSOLVE_MESHES. A name is BODY-CELLS-ORDER-FORMAT.msh, and the tests know each body's measures.
"""

import sys
from itertools import product
from pathlib import Path

import gmsh

DATA = Path(__file__).resolve().parents[1] / "crates/mesh/tests/data"
FORMATS = {"22": (2.2, 0), "22b": (2.2, 1), "41": (4.1, 0), "41b": (4.1, 1)}
KEPT = [
    "ring-triangles-1-41",
    "ring-triangles-2-22b",
    "ring-mixed-1-22",
    "ring-mixed-2-41b",
    "ring-quadrilaterals-incomplete-41",
    "ring-triangles-1-41-parametric",
    "ring-triangles-1-22-parametric",
    "ring-triangles-1-41-partitioned",
    "bend-tetrahedra-1-22",
    "bend-tetrahedra-2-41b",
    "bend-hexahedra-1-41",
    "bend-hexahedra-2-22b",
    "bend-hexahedra-incomplete-41b",
    "bend-prisms-1-41",
]


def quarter_ring(cells: str) -> tuple[list[int], list[int]]:
    """Radii 1 to 2, split at 1.5. The outer surface runs clockwise. Returns the surfaces and the arcs."""
    geo = gmsh.model.geo
    centre = geo.addPoint(0, 0, 0)
    starts = [geo.addPoint(radius, 0, 0, 0.7) for radius in (1, 1.5, 2)]
    ends = [geo.addPoint(0, radius, 0, 0.7) for radius in (1, 1.5, 2)]
    arcs = [geo.addCircleArc(start, centre, end) for start, end in zip(starts, ends, strict=True)]
    surfaces = []
    for k in range(2):
        lines = [geo.addLine(points[k], points[k + 1]) for points in (starts, ends)]
        loop = [lines[0], arcs[k + 1], -lines[1], -arcs[k]]
        surfaces.append(geo.addPlaneSurface([geo.addCurveLoop([-own for own in reversed(loop)] if k else loop)]))
        for curve in loop:
            geo.mesh.setTransfiniteCurve(abs(curve), 4 if abs(curve) in arcs else 2)
        if cells in ("quadrilaterals", "hexahedra") or (cells == "mixed" and k == 0):
            geo.mesh.setTransfiniteSurface(surfaces[k])
            geo.mesh.setRecombine(2, surfaces[k])
    return surfaces, arcs


def write(name: str, folder: Path) -> None:
    body, cells, order, form, *extras = name.split("-")
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    parts, walls = quarter_ring(cells)
    dimension = 2 if body == "ring" else 3
    if dimension == 3:
        layers = {} if cells == "tetrahedra" else {"numElements": [1], "recombine": True}
        made = gmsh.model.geo.extrude([(2, part) for part in parts], 0, 0, 1, **layers)
        parts = [tag for kind, tag in made if kind == 3]
    gmsh.model.geo.synchronize()
    if dimension == 3:
        walls = [next(up for up in gmsh.model.getAdjacencies(1, arc)[0] if up > 2) for arc in walls]
    gmsh.model.addPhysicalGroup(dimension - 1, walls[:1], 1, "inner wall")
    gmsh.model.addPhysicalGroup(dimension - 1, walls[2:], 17)
    gmsh.model.addPhysicalGroup(dimension - 1, walls[::2], 3, "walls")
    gmsh.model.addPhysicalGroup(dimension - 1, walls[1:2], 4, "seam")
    gmsh.model.addPhysicalGroup(0, [2], 1, "pin")
    gmsh.model.addPhysicalGroup(dimension, parts[:1], 1, "lining")
    gmsh.model.addPhysicalGroup(dimension, parts, 2, "all")
    gmsh.model.mesh.generate(dimension)
    gmsh.option.setNumber("Mesh.SecondOrderIncomplete", order == "incomplete")
    gmsh.model.mesh.setOrder(1 if order == "1" else 2)
    if "partitioned" in extras:
        gmsh.model.mesh.partition(2)
    tags = gmsh.model.mesh.getNodes()[0]
    gmsh.model.mesh.renumberNodes(tags, 1000 - 3 * tags)
    gmsh.option.setNumber("Mesh.SaveParametric", "parametric" in extras)
    gmsh.option.setNumber("Mesh.MshFileVersion", FORMATS[form][0])
    gmsh.option.setNumber("Mesh.Binary", FORMATS[form][1])
    gmsh.write(str(folder / f"{name}.msh"))
    gmsh.finalize()


def main() -> None:
    bodies = ["ring-triangles", "ring-mixed", "ring-quadrilaterals", "bend-tetrahedra", "bend-hexahedra"]
    every = product(bodies, ["1", "2", "incomplete"], FORMATS, ["plain", "parametric", "partitioned"])
    for name in ["-".join(words) for words in every] if sys.argv[1:] else KEPT:
        write(name, Path(sys.argv[1]) if sys.argv[1:] else DATA)


if __name__ == "__main__":
    main()
