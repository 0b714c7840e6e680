//! The files of tools/make_test_meshes.py: a quarter of a ring with radii 1 and 2, flat or of unit height.

use crate::{assert_near, surface, volume};
use backsolve_mesh::{Mesh, Shape};
use rand::{Rng, SeedableRng};
use std::f64::consts::PI;
use std::path::PathBuf;

fn data() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data")
}

/// The name and content of each file that should be readable.
fn files(folder: PathBuf) -> Vec<(String, Vec<u8>)> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<(String, Vec<u8>)> =
        paths.map(|path| (path.file_stem().unwrap().to_string_lossy().into(), std::fs::read(path).unwrap())).collect();
    files.retain(|file| !file.0.contains("prisms"));
    files.sort();
    assert!(files.len() >= 13);
    files
}

fn text(name: &str) -> String {
    std::fs::read_to_string(data().join(name).with_extension("msh")).unwrap()
}

#[test]
fn every_file_has_the_measures_of_its_drawing() {
    for (name, bytes) in files(std::env::var_os("BACKSOLVE_MESHES").map_or_else(data, PathBuf::from)) {
        println!("{name}");
        let mesh = Mesh::from_gmsh(&bytes).unwrap();
        let mesh: Mesh = serde_json::from_str(&serde_json::to_string(&mesh).unwrap()).unwrap();
        // Each arc has three sides, so straight cells make a known polygon.
        let (area, arc, tolerance) = match name.contains("-1-") {
            true => (1.5 * (PI / 6.0).sin(), 6.0 * (PI / 12.0).sin(), 1e-8),
            false => (PI / 4.0, PI / 2.0, 1e-3),
        };
        let tolerance = if name.contains("tetrahedra-1") { 0.08 } else { tolerance };
        let within = |name: &str| {
            let region = mesh.regions().iter().position(|own| own == name).unwrap();
            volume(&mesh, |cell| mesh.in_region(cell, region))
        };
        assert_near(volume(&mesh, |_| true), 3.0 * area, tolerance);
        assert_near(within("all"), 3.0 * area, tolerance);
        assert_near(within("lining"), 1.25 * area, tolerance);
        for (group, radii) in [("inner wall", 1.0), ("17", 2.0), ("walls", 3.0)] {
            assert_near(surface(&mesh, Some(group), |_, _| 1.0), radii * arc, tolerance);
        }
        assert_near(surface(&mesh, Some("inner wall"), |_, normal| normal[0]), -1.0, 1e-8);
        for (group, name) in mesh.groups().iter().enumerate() {
            assert_eq!(mesh.is_outer(group), name != "seam" && name != "pin");
        }
        let mut ends: Vec<usize> = mesh.boundaries().iter().filter_map(|boundary| boundary.end).collect();
        ends.sort_unstable();
        assert_eq!(ends, [0, 2, 4, 5][..2 * mesh.dimension() - 2]);
        assert!(mesh.refined().refined().vertices().iter().all(|&point| mesh.enclosing(point).is_some()));
        let has = |shape| (0..mesh.cells()).any(|cell| mesh.shape(cell) == shape);
        assert_eq!(name.contains("mixed"), has(Shape::Triangle) && has(Shape::Quadrilateral));
    }
}

#[test]
fn text_may_be_saved_as_editors_do() {
    for name in ["ring-triangles-1-41", "ring-mixed-1-22"] {
        let saved = |bytes: &[u8]| serde_json::to_string(&Mesh::from_gmsh(bytes).unwrap()).unwrap();
        let clean = text(name);
        let wide: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(saved(&wide), saved(clean.as_bytes()));
        for changed in [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', " \t\n\n"),
            format!("\u{feff}{}", clean.trim_end()),
            format!("$Comments\nby hand\n$EndComments\n{clean}$NodeData\n1\n\"T\"\n$EndNodeData\n"),
        ] {
            assert_eq!(saved(changed.as_bytes()), saved(clean.as_bytes()));
        }
    }
}

/// A strip of twelve triangles in version 2.2.
fn strip() -> String {
    let nodes: String = (0..14).map(|k| format!("{} {} {} 0\n", k + 1, k / 2, k % 2)).collect();
    let cell = |k: usize| format!("{} 2 2 1 1 {} {} {}\n", k + 1, k + 1, k + 3 - k % 2, k + 2 + k % 2);
    let cells: String = (0..12).map(cell).collect();
    format!("$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n14\n{nodes}$EndNodes\n$Elements\n12\n{cells}$EndElements\n")
}

#[test]
fn faults_are_named_with_their_place() {
    assert_eq!(Mesh::from_gmsh(strip().as_bytes()).unwrap().regions(), ["1"]);
    for (old, new, expected) in [
        ("$MeshFormat", "Point(1) = {0, 0, 0};", "not a Gmsh mesh"),
        ("2.2 0 8", "4 0 8", "line 2: the file has version 4"),
        ("\n14\n", "\n18446744073709551615\n", "line 20: $Nodes holds less"),
        ("\n12\n", "\n11\n", "line 34: expected $EndElements"),
        ("\n3 1 0 0", "\n3 1,0 0 0", "line 8: expected a number in $Nodes, found `1,0`"),
        ("\n3 1 0 0", "\n3 nan 0 0", "line 8: a coordinate is not"),
        ("\n3 1 0 0", "\n2 1 0 0", "line 8: node 2 is listed twice"),
        ("\n3 1 0 0", "\n3 1 0 0.5", "does not lie flat"),
        ("\n3 1 0 0", "\n3 0 0.5 0", "element 1 near (0.00, 0.50) is degenerate"),
        ("1 1 1 3 2\n", "1 1 1 3 99\n", "line 23: element 1 names node 99"),
        ("1 1 1 3 2\n", "1 1 1 3 2 4\n", "line 23: this line"),
        ("1 1 1 3 2\n", "1 1 1 2 3\n", "element 1 near (0.3, 0.3) is inverted"),
        ("\n1 2 2 1 1", "\n1 21 2 1 1", "line 23: elements of type 21"),
        ("\n1 2 2 1 1", "\n1 7 2 1 1", "pyramids"),
    ] {
        assert!(strip().contains(old));
        let message = Mesh::from_gmsh(strip().replacen(old, new, 1).as_bytes()).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
    assert!(Mesh::read(&data().join("bend-prisms-1-41.msh")).unwrap_err().message.contains("prisms"));
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for (name, bytes) in files(data()) {
        let end = bytes.windows(12).position(|window| window == b"$EndElements").unwrap();
        for length in (0..end + 12).step_by(37) {
            assert!(Mesh::from_gmsh(&bytes[..length]).is_err(), "{name} cut at {length}");
        }
    }
}

#[test]
fn a_damaged_file_is_refused_or_gives_a_valid_mesh() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(7);
    let (mut refused, mut read) = (0, 0);
    for (_, bytes) in files(data()) {
        for _ in 0..150 {
            let (mut bytes, at) = (bytes.clone(), random.random_range(0..bytes.len() - 8));
            match random.random_range(0..5) {
                0 => bytes[at] = random.random(),
                1 => bytes[at] = b"0123456789-e \n"[random.random_range(0..14)],
                2 => bytes[at..at + 8].fill(0xff),
                3 => drop(bytes.drain(at..at + random.random_range(1..8))),
                _ => drop(bytes.splice(at..at, *b"999999999")),
            }
            let Ok(mesh) = Mesh::from_gmsh(&bytes) else {
                refused += 1;
                continue;
            };
            read += 1;
            assert!(volume(&mesh, |_| true) > 0.0);
        }
    }
    assert!(refused > 400 && read > 100, "{refused} refused, {read} read");
}
