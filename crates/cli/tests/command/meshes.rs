//! Domains from Gmsh files, and results in two and three dimensions. The meshes are a quarter of a ring with radii 1
//! and 2, whose `lining` ends at 1.5; its outer wall is the unnamed group 17.

use crate::{Folder, assert_close, figure};
use base64::Engine;
use std::io::Read;

const LAYERS: &str = r#"states = ["T"]
equations = """
div(k*grad(T)) = 0
k*dn(T) = 10   on inner wall
T = 0          on 17
dn(T) = 0      on boundary
"""
domain.mesh = "ring.msh"
define.k = "if(lining, a, b)"
unknown = { a = { guess = 2, range = [0, inf] }, b = { guess = 2, range = [0, inf] } }
data = [{ file = "readings.csv", sigma = 0.01 }]
"#;

/// A folder with a problem, a mesh, and readings of T, a function of the radius, that reach both walls.
fn ring(mesh: &str, problem: &str, value: impl Fn(f64) -> f64) -> Folder {
    let row = |k: i32| {
        let (radius, angle) = (1.0 + f64::from(k) / 12.0, 0.1 + 1.4 * (0.618 * f64::from(k)).fract());
        format!("{},{},0.5,{}\n", radius * angle.cos(), radius * angle.sin(), value(radius))
    };
    let readings = format!("x,y,z,T\n{}", (0..=12).map(row).collect::<String>());
    let folder = Folder::with(&[("problem.toml", problem), ("readings.csv", &readings)]);
    let path = format!("{}/../mesh/tests/data/{mesh}.msh", env!("CARGO_MANIFEST_DIR"));
    std::fs::copy(path, folder.path("ring.msh")).unwrap();
    folder
}

/// An array of numbers in a VTK file.
fn array(file: &str, name: &str) -> Vec<f64> {
    let element = file.split_once(&format!("<DataArray Name=\"{name}\"")).expect(name).1;
    let text = element.split(['>', '<']).nth(1).unwrap();
    let (packed, mut bytes) = (base64::engine::general_purpose::STANDARD.decode(&text[44..]).unwrap(), Vec::new());
    flate2::read::ZlibDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|&chunk| f64::from_le_bytes(chunk)).collect()
}

fn layered(radius: f64) -> f64 {
    2.0 * (2.0 / radius.max(1.5)).ln() + 10.0 * (1.5 / radius.min(1.5)).ln()
}

fn recovers_two_layers(method: &str) {
    let folder = ring("ring-triangles-2-22b", LAYERS, layered);
    let result = folder.solve(&["--set", &format!("options.method={method}")]);
    assert_close(figure(&result, "a", "value"), 1.0, 0.005);
    assert_close(figure(&result, "b", "value"), 5.0, 0.02);

    let file = folder.read("problem.result/fields.vtu");
    for (at, value) in array(&file, "Points").chunks(3).zip(array(&file, "T")) {
        assert!((value - layered(at[0].hypot(at[1]))).abs() < 0.03, "{value} at {at:?}");
    }
    let by_cell = array(file.split_once("<CellData>").unwrap().1, "k");
    assert!(by_cell.iter().all(|k| ["a", "b"].iter().any(|name| (k - figure(&result, name, "value")).abs() < 1e-9)));
    assert!(folder.read("problem.result/report.html").contains("data:image/png"));

    std::fs::remove_file(folder.path("ring.msh")).unwrap();
    assert_close(folder.predict("x,y\n0.75,1\n", &[]).column("T")[0], layered(1.25), 0.005);
    folder.predict("x,y\n0.75,1\n0.3,0.3\n", &[]).refused(&["line 3", "x = 0.3, y = 0.3 lies outside the mesh"]);
}

#[test]
fn a_network_follows_the_kink_between_two_regions() {
    recovers_two_layers("pinn");
}

#[test]
fn the_solver_follows_the_kink_between_two_regions() {
    recovers_two_layers("solver");
}

#[test]
fn mistakes_on_a_mesh_are_named() {
    for (old, new, expected) in [
        ("on inner wall", "on iner wall", &["no group `iner wall`", "did you mean `inner wall`"][..]),
        ("on inner wall", "on seam", &["`seam` is not on the outer boundary", "`walls`"]),
        ("on inner wall", "on lining", &["is a region"]),
        ("on inner wall", "at x = 2", &["needs a flat side"]),
        ("if(lining", "if(linning", &["did you mean `lining`"]),
        ("domain.mesh = \"ring.msh\"", "domain = { mesh = \"ring.msh\", x = [0, 1] }", &["every coordinate"]),
        ("\"ring.msh\"", "\"readings.csv\"", &["readings.csv: this is not a Gmsh mesh"]),
        ("\"ring.msh\"", "{ file = \"ring.msh\", scale = 0.001 }", &["line 2", "outside the mesh", "to 0.002"]),
    ] {
        ring("ring-mixed-1-22", &LAYERS.replace(old, new), layered).run(&["check", "problem.toml"]).refused(expected);
    }
    for place in ["on inner_wall  # hot", "on \"inner wall\"", "on inner wall, 17", "at x = 0"] {
        let problem = LAYERS.replace("on inner wall", place).replace("T = 0          on 17\ndn(T) = 0", "T = 0");
        let run = ring("ring-mixed-1-22", &problem, layered).run(&["check", "problem.toml"]);
        assert!(run.succeeded().out.contains("triangles and 3 quadrilaterals"), "{}", run.out);
    }
}

#[test]
fn a_solid_in_time_is_written_as_a_series() {
    let problem = r#"domain = { mesh = "ring.msh", t = [0, 2] }
        define.T = "a*(x^2 + y^2)*2*z*t"
        unknown.a = 1
        data = [{ file = "readings.csv", at = { t = 1 }, sigma = 0.1 }]"#;
    let folder = ring("bend-hexahedra-2-22b", problem, |radius| 3.0 * radius * radius);
    let sd = figure(&folder.solve(&[]), "a", "sd");
    let listing = folder.read("problem.result/fields.pvd");
    let last = listing.split_once("timestep=\"2.0\" file=\"").unwrap().1.split('"').next().unwrap();
    let file = folder.read(&format!("problem.result/{last}"));
    let (values, sds) = (array(&file, "T"), array(&file, "T_sd"));
    for (point, at) in array(&file, "Points").chunks(3).enumerate() {
        let shape = 4.0 * (at[0] * at[0] + at[1] * at[1]) * at[2];
        assert!((values[point] - 3.0 * shape).abs() < 1e-6 && (sds[point] - sd * shape).abs() < 1e-6);
    }
    // Three slices at two times, each with its colour bar.
    assert_eq!(folder.read("problem.result/report.html").matches("data:image/png").count(), 12);
    assert_eq!(folder.run(&["simulate", "problem.toml"]).column("T").len(), 11 * 24);
}

#[test]
fn a_field_is_given_inside_the_mesh_only() {
    let problem = r#"domain.mesh = "ring.msh"
        unknown.T = { of = ["x", "y"], guess = 1 }
        data = [{ file = "readings.csv", sigma = 0.01, where = "inside" }]"#;
    let folder = ring("ring-mixed-2-41b", problem, |radius| radius);
    folder.write("readings.csv", &(folder.read("readings.csv") + "0.1,0.1,0,99\n"));
    assert_eq!(folder.solve(&[])["fits"], true);
    let table = folder.read("problem.result/function-1-T.csv");
    let radius = |row: &str| row.split(',').take(2).map(|cell| cell.parse::<f64>().unwrap()).fold(0.0, f64::hypot);
    assert!(table.lines().count() > 500 && table.lines().skip(1).all(|row| (0.9..2.2).contains(&radius(row))));
    assert!(folder.read("problem.result/report.html").contains("sd of T"));
}
