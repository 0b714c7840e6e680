//! VTK's XML files of unstructured grids, and ParaView's collection of them in time.

use super::Spatial;
use base64::Engine;
use mesh::Shape;
use std::io::Write;

/// A grid's cell type, and its corners in VTK's order, which goes round each face.
fn cell_type(shape: Shape) -> (u8, &'static [usize]) {
    match shape {
        Shape::Triangle => (5, &[0, 1, 2]),
        Shape::Quadrilateral => (9, &[0, 1, 3, 2]),
        Shape::Tetrahedron => (10, &[0, 1, 2, 3]),
        Shape::Hexahedron => (12, &[0, 1, 3, 2, 4, 5, 7, 6]),
    }
}

/// An array as one block: a header of sizes and the compressed bytes, each in base 64.
fn array(name: &str, kind: &str, components: usize, bytes: Vec<u8>) -> String {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let packed = encoder.write_all(&bytes).and_then(|()| encoder.finish()).expect("writing to memory cannot fail");
    let header = [1, bytes.len(), bytes.len(), packed.len()].map(|size| (size as u64).to_le_bytes()).concat();
    let [header, packed] = [header, packed].map(|part| base64::engine::general_purpose::STANDARD.encode(part));
    let name = report::markup_free(name);
    let components = if components > 1 { format!(" NumberOfComponents=\"{components}\"") } else { String::new() };
    format!("<DataArray Name=\"{name}\" type=\"{kind}\"{components} format=\"binary\">{header}{packed}</DataArray>\n")
}

fn numbers(name: &str, components: usize, values: &[f64]) -> String {
    array(name, "Float64", components, values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

impl Spatial<'_> {
    /// `fields.vtu`; or, if anything changes in time, a file for each frame and `fields.pvd`.
    pub fn vtk_files(&self) -> Vec<(String, Vec<u8>)> {
        let geometry = self.geometry();
        if !self.is_series() {
            return vec![("fields.vtu".into(), self.grid(&geometry, 0))];
        }
        let (mut files, mut listing) = (Vec::new(), String::new());
        for (frame, time) in self.times.iter().enumerate() {
            let name = format!("fields_{frame:02}.vtu");
            listing += &format!("<DataSet timestep=\"{time:?}\" file=\"{name}\"/>\n");
            files.push((name, self.grid(&geometry, frame)));
        }
        let collection = format!(
            "<?xml version=\"1.0\"?>\n<VTKFile type=\"Collection\" version=\"1.0\">\n<Collection>\n{listing}</Collection>\n</VTKFile>\n"
        );
        files.push(("fields.pvd".into(), collection.into_bytes()));
        files
    }

    pub(super) fn is_series(&self) -> bool {
        self.layers.iter().any(|layer| layer.changes)
    }

    fn geometry(&self) -> String {
        let mesh = &self.mesh;
        let (mut corners, mut offsets, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for cell in 0..mesh.cells() {
            let (number, order) = cell_type(mesh.shape(cell));
            corners.extend(order.iter().flat_map(|&corner| mesh.corners(cell)[corner].to_le_bytes()));
            offsets.extend((corners.len() as u32 / 4).to_le_bytes());
            types.push(number);
        }
        let points = numbers("Points", 3, mesh.vertices().as_flattened());
        let cells = [("connectivity", "Int32", corners), ("offsets", "Int32", offsets), ("types", "UInt8", types)];
        let cells = cells.map(|(name, kind, bytes)| array(name, kind, 1, bytes)).concat();
        format!("<Points>\n{points}</Points>\n<Cells>\n{cells}</Cells>\n")
    }

    fn grid(&self, geometry: &str, frame: usize) -> Vec<u8> {
        let mut data = [String::new(), String::new()];
        for layer in &self.layers {
            for (suffix, all) in [("", &layer.values), ("_sd", &layer.sds)].into_iter().filter(|own| !own.1.is_empty())
            {
                let name = format!("{}{suffix}{}", layer.quantity.name, layer.setting);
                data[usize::from(layer.by_cell)] += &numbers(&name, 1, self.frame(layer, all, frame));
            }
        }
        let [on_points, mut on_cells] = data;
        for (region, (name, _)) in self.problem.scope.regions.iter().enumerate() {
            let inside = (0..self.mesh.cells()).map(|cell| self.mesh.in_region(cell, region).into());
            on_cells += &array(name, "UInt8", 1, inside.collect());
        }
        let (points, cells) = (self.mesh.vertices().len(), self.mesh.cells());
        let first = self.layers.iter().find(|layer| !layer.by_cell);
        let shown =
            first.map_or(String::new(), |own| report::markup_free(&format!("{}{}", own.quantity.name, own.setting)));
        format!(
            "<?xml version=\"1.0\"?>\n<VTKFile type=\"UnstructuredGrid\" version=\"1.0\" byte_order=\"LittleEndian\" \
             header_type=\"UInt64\" compressor=\"vtkZLibDataCompressor\">\n<UnstructuredGrid>\n\
             <Piece NumberOfPoints=\"{points}\" NumberOfCells=\"{cells}\">\n{geometry}\
             <PointData Scalars=\"{shown}\">\n{on_points}</PointData>\n<CellData>\n{on_cells}</CellData>\n\
             </Piece>\n</UnstructuredGrid>\n</VTKFile>\n"
        )
        .into_bytes()
    }
}
