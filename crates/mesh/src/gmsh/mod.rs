//! Gmsh's MSH files of versions 2.2 and 4.1, as text or in binary.
//!
//! Counts in the file bound loops and never size an allocation, so memory follows the bytes that are really there.

mod content;
mod cursor;
mod kinds;

use crate::{Mesh, MeshError};
use content::Content;
use cursor::{Binary, Cursor, SAVE_AGAIN, shown};
use kinds::Kind;
use rustc_hash::FxHashMap;
use std::path::Path;

/// The size of the largest file that is read: 2 GiB.
const MOST_BYTES: u64 = 1 << 31;

impl Mesh {
    /// Reads a Gmsh file.
    pub fn read(path: &Path) -> Result<Mesh, MeshError> {
        let unreadable = |error| MeshError::new(format!("cannot read it: {error}"), "give the path of a .msh file");
        let about = std::fs::metadata(path).map_err(unreadable)?;
        if !about.is_file() || about.len() > MOST_BYTES {
            return Err(MeshError::new("it is not a file of at most 2 GiB", "give the path of a smaller .msh file"));
        }
        Mesh::from_gmsh(&std::fs::read(path).map_err(unreadable)?)
    }

    /// Reads the content of a Gmsh file. Its physical groups of the highest dimension become regions, and the
    /// others groups; one without a name is called by its number.
    pub fn from_gmsh(bytes: &[u8]) -> Result<Mesh, MeshError> {
        let decoded = encoding_rs::Encoding::for_bom(bytes).map(|(encoding, _)| encoding.decode(bytes).0);
        let cursor = Cursor::new(decoded.as_ref().map_or(bytes, |text| text.as_bytes()));
        let reader = Reader { cursor, by_entity: false, physicals: FxHashMap::default(), content: Content::default() };
        Mesh::new(reader.read()?.into_parts()?)
    }
}

struct Reader<'a> {
    cursor: Cursor<'a>,
    /// Whether the file is of version 4, which lists nodes and elements by the entity that they belong to.
    by_entity: bool,
    /// The physical groups of each entity, by its dimension and tag.
    physicals: FxHashMap<(i32, i32), Vec<i32>>,
    content: Content,
}

impl Reader<'_> {
    fn read(mut self) -> Result<Content, MeshError> {
        let mut has_format = false;
        while let Some(line) = self.cursor.line() {
            if !has_format && line != b"$MeshFormat" && line != b"$Comments" {
                return Err(MeshError::new(
                    format!("this is not a Gmsh mesh: it begins with `{}` and not with $MeshFormat", shown(line)),
                    "mesh a .geo file with gmsh -2 or gmsh -3, or convert a mesh with gmsh FILE -save -format msh41",
                ));
            }
            let Some(section) = line.strip_prefix(b"$") else {
                return Err(self.cursor.error(format!("expected a section, found `{}`", shown(line)), SAVE_AGAIN));
            };
            self.cursor.section = shown(section);
            match (section, self.by_entity) {
                (b"MeshFormat", _) => self.format().map(|()| has_format = true)?,
                (b"PhysicalNames", _) => self.names()?,
                (b"Entities", true) => self.entities(false)?,
                (b"PartitionedEntities", true) => self.entities(true)?,
                (b"Nodes", true) => self.node_blocks()?,
                (b"Elements", true) => self.element_blocks()?,
                (b"Nodes", false) => self.node_list(false)?,
                (b"ParametricNodes", false) => self.node_list(true)?,
                (b"Elements", false) => self.element_list()?,
                _ => {
                    self.cursor.end_section(true)?;
                    continue;
                }
            }
            self.cursor.end_section(false)?;
        }
        if has_format { Ok(self.content) } else { Err(MeshError::new("the file is empty", "save the mesh again")) }
    }

    fn format(&mut self) -> Result<(), MeshError> {
        let cursor = &mut self.cursor;
        let version: f64 = cursor.word("a version")?;
        self.by_entity = version == 4.1;
        if !self.by_entity && !(2.0..=2.2).contains(&version) {
            let message = format!("the file has version {version}, and versions 2.2 and 4.1 can be read");
            return Err(cursor.error(message, "convert it with gmsh FILE -save -format msh41"));
        }
        let (is_binary, width) = (cursor.word::<u8>("0 or 1")? == 1, cursor.word::<u8>("a size")?);
        cursor.end_line()?;
        if is_binary {
            let wide = self.by_entity && width == 8;
            cursor.binary = Some(Binary { big_endian: false, wide });
            let one = cursor.int()?;
            if one != 1 && one.swap_bytes() != 1 {
                return Err(cursor.error("the mark of a binary file is missing", SAVE_AGAIN));
            }
            cursor.binary = Some(Binary { big_endian: one != 1, wide });
        }
        Ok(())
    }

    fn names(&mut self) -> Result<(), MeshError> {
        for _ in 0..self.cursor.word::<u64>("a count")? {
            let group = (self.cursor.word("a dimension")?, self.cursor.word("a whole number")?);
            let quoted = String::from_utf8_lossy(self.cursor.line().unwrap_or_default());
            let name = quoted.trim_matches('"').trim();
            self.content.names.extend((!name.is_empty()).then(|| (group, name.into())));
        }
        Ok(())
    }

    fn entities(&mut self, partitioned: bool) -> Result<(), MeshError> {
        let cursor = &mut self.cursor;
        cursor.end_line()?;
        if partitioned {
            cursor.size()?;
            (0..cursor.size()?).try_for_each(|_| cursor.int().and_then(|_| cursor.int()).map(drop))?;
        }
        for (dimension, count) in (0..).zip([cursor.size()?, cursor.size()?, cursor.size()?, cursor.size()?]) {
            for _ in 0..count {
                let tag = cursor.int()?;
                let parent = if partitioned { (cursor.int()?, cursor.int()?, cursor.list()?).0 } else { dimension };
                cursor.skip_reals(if dimension == 0 { 3 } else { 6 })?;
                let physicals = cursor.list()?;
                // The seam between two partitions carries the groups of what it cuts.
                self.physicals.extend((parent == dimension).then_some(((dimension, tag), physicals)));
                if dimension > 0 {
                    cursor.list()?;
                }
            }
        }
        Ok(())
    }

    /// The number of blocks in a section of version 4.
    fn blocks(&mut self) -> Result<u64, MeshError> {
        self.cursor.end_line()?;
        Ok([self.cursor.size()?, self.cursor.size()?, self.cursor.size()?, self.cursor.size()?][0])
    }

    /// The number of items in a section of version 2.
    fn count(&mut self) -> Result<u64, MeshError> {
        let count = self.cursor.word("a count")?;
        self.cursor.end_line().map(|()| count)
    }

    fn node_blocks(&mut self) -> Result<(), MeshError> {
        for _ in 0..self.blocks()? {
            let [dimension, _, parametric] = [self.cursor.int()?, self.cursor.int()?, self.cursor.int()?];
            for place in (0..self.cursor.size()?).map(|_| self.node_tag()).collect::<Result<Vec<_>, _>>()? {
                self.content.nodes[place] = self.cursor.position()?;
                self.cursor.skip_reals(if parametric == 1 { dimension } else { 0 })?;
                self.cursor.end_record()?;
            }
        }
        Ok(())
    }

    fn node_list(&mut self, parametric: bool) -> Result<(), MeshError> {
        for _ in 0..self.count()? {
            let place = self.node_tag()?;
            self.content.nodes[place] = self.cursor.position()?;
            if parametric {
                let (dimension, _) = (self.cursor.int()?, self.cursor.int()?);
                self.cursor.skip_reals(dimension % 3)?;
            }
            self.cursor.end_record()?;
        }
        Ok(())
    }

    /// Reads a new node's tag, and makes a place for it.
    fn node_tag(&mut self) -> Result<usize, MeshError> {
        let (tag, place) = (self.cursor.size()?, self.content.nodes.len());
        self.content.nodes.push([0.0; 3]);
        match self.content.places.insert(tag, place as u32) {
            None => Ok(place),
            Some(_) => Err(self.cursor.error(format!("node {tag} is listed twice"), SAVE_AGAIN)),
        }
    }

    fn element_blocks(&mut self) -> Result<(), MeshError> {
        for _ in 0..self.blocks()? {
            let (dimension, entity, kind) = (self.cursor.int()?, self.cursor.int()?, self.kind()?);
            self.content.begin(kind, entity, self.physicals.get(&(dimension, entity)).map_or(&[], Vec::as_slice));
            for _ in 0..self.cursor.size()? {
                let tag = self.cursor.size()?;
                self.element(tag, kind)?;
            }
        }
        Ok(())
    }

    fn element_list(&mut self) -> Result<(), MeshError> {
        self.content.may_repeat = true;
        let mut left = self.count()?;
        while left > 0 {
            // In binary, one header gives the type and the number of labels for a run of elements.
            let header = match self.cursor.binary {
                Some(_) => Some((self.kind()?, self.cursor.size()?, self.cursor.size()?)),
                None => None,
            };
            for _ in 0..header.map_or(1, |header| header.1.min(left)) {
                let tag = self.cursor.size()?;
                let (kind, _, labels) = header.map_or_else(|| Ok((self.kind()?, 1, self.cursor.size()?)), Ok)?;
                let [mut physical, mut entity] = [0; 2];
                for label in 0..labels {
                    match (label, self.cursor.int()?) {
                        (0, value) => physical = value,
                        (1, value) => entity = value,
                        _ => {}
                    }
                }
                self.content.begin(kind, entity, &[physical]);
                self.element(tag, kind)?;
                left -= 1;
            }
        }
        Ok(())
    }

    fn kind(&mut self) -> Result<Kind, MeshError> {
        Kind::numbered(self.cursor.int()?).map_err(|(message, remedy)| self.cursor.error(message, remedy))
    }

    fn element(&mut self, tag: u64, kind: Kind) -> Result<(), MeshError> {
        for _ in kind.nodes {
            let node = self.cursor.size()?;
            let missing = || format!("element {tag} names node {node}, which the file does not list");
            let place = self.content.places.get(&node).ok_or_else(|| self.cursor.error(missing(), SAVE_AGAIN))?;
            self.content.connections.push(*place);
        }
        self.content.tags.push(tag);
        self.cursor.end_record()
    }
}
