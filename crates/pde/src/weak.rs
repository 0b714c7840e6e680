//! The weak form of reduced equations, as rows of blocks: the interior, the terms at single points, and in several
//! dimensions two for each face, one for its fluxes and one for the conditions that replace rows.

use crate::boundary::{Closure, SurfaceTerm};
use crate::dependence::Dependence;
use crate::draft::Draft;
use crate::equations::State;
use crate::reduce::{Balance, Lumped, PointSource, coordinate};
use crate::stabilise::{self, Drifting};
use crate::symbolic::dot;
use crate::system::{Channel, Moving, Port, Setting, System, Transport, Variation, block};
use formula::{Axis, Graph, Id, Node, Symbol, Uses};

/// Reduced equations with what holds on the faces of the domain.
#[derive(Clone, Debug, Default)]
pub struct Form {
    pub fields: Vec<Balance>,
    pub lumped: Vec<Lumped>,
    pub sources: Vec<PointSource>,
    pub faces: Vec<Vec<Closure>>,
    pub surfaces: Vec<SurfaceTerm>,
    /// Where a line wraps round, the first of the lumped states that carry each field's flux across the seam.
    pub seam: Option<usize>,
}

impl Form {
    /// Puts an equation that needs no boundary condition in the place of a field's own.
    pub fn replace_field(&mut self, graph: &mut Graph, field: usize, balance: Balance) {
        self.fields[field] = balance;
        self.sources.retain(|source| source.field != field);
        for closure in self.faces.iter_mut().filter_map(|face| face.get_mut(field)) {
            *closure = Closure::flux(Id::ZERO, balance.line);
        }
        if let Some(seam) = self.seam {
            self.lumped[seam + field] = Lumped::local(State::Lumped(seam + field).id(graph), balance.line);
        }
    }

    pub fn change_terms(&mut self, mut change: impl FnMut(Id) -> Id) {
        let fields = self.fields.iter_mut().flat_map(|e| e.flux.iter_mut().chain([&mut e.source]));
        let lumped = self.lumped.iter_mut().flat_map(|e| [&mut e.local, &mut e.integrand]);
        let faces = self.faces.iter_mut().flatten().map(|closure| &mut closure.term);
        let sources = self.sources.iter_mut().map(|source| &mut source.strength);
        let surfaces = self.surfaces.iter_mut().map(|surface| &mut surface.term);
        fields.chain(lumped).chain(faces).chain(sources).chain(surfaces).for_each(|term| *term = change(*term));
    }

    pub fn terms(&self) -> Vec<Id> {
        let mut terms = Vec::new();
        self.clone().change_terms(|term| {
            terms.push(term);
            term
        });
        terms
    }
}

/// What a weak form must know of the domain.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// 1 without space, too.
    pub dimension: usize,
    /// Whether the cells lie along the axes, as on a line or a box.
    pub is_aligned: bool,
    /// The positions that the equations name, after the two ends.
    pub sites: &'a [Id],
    /// The function that is 1 in each region of a mesh.
    pub regions: &'a [usize],
    /// Each is a comparison, with the leaf that stands in for it.
    pub latches: &'a [Option<(Id, Id)>],
    pub moving: Moving,
}

/// Writes the rows of one block.
struct Writer<'a> {
    graph: &'a mut Graph,
    setup: Setup<'a>,
    shift: Id,
    draft: Draft,
}

impl System {
    pub fn compile(graph: &mut Graph, form: &Form, setup: Setup) -> System {
        let (shift, mut variation, mut blocks) = (graph.fresh(Uses::STATE), Variation::Shift, Vec::new());
        let mut add = |write: &dyn Fn(&mut Writer)| {
            let mut writer = Writer { graph, setup, shift, draft: Draft::default() };
            write(&mut writer);
            let is_batched = blocks.len() != block::POINTS;
            blocks.push(writer.draft.compile(graph, shift, is_batched, setup.moving, &mut variation));
        };
        add(&|writer| writer.interior(form));
        add(&|writer| writer.points(form));
        for (face, closures) in form.faces.iter().enumerate().filter(|_| setup.dimension > 1) {
            add(&|writer| writer.fluxes(face, form));
            add(&|writer| writer.conditions(face, closures));
        }
        let ends = form.faces.iter().enumerate().filter(|_| setup.dimension == 1);
        let replaced = ends
            .flat_map(|(end, own)| (0..own.len()).filter(|&field| own[field].replaces).map(move |field| (end, field)));
        System {
            key: shift,
            fields: form.fields.len(),
            lumped: form.lumped.len(),
            blocks,
            replaced: replaced.collect(),
            variation,
        }
    }
}

impl Writer<'_> {
    fn interior(&mut self, form: &Form) {
        let volume = self.measure(None);
        for (field, balance) in form.fields.iter().enumerate() {
            let fluxes = self.stabilised(field, balance, volume).map(|flux| self.term(flux));
            for reference in 0..self.setup.dimension {
                let mut row = Id::ZERO;
                for (axis, &flux) in fluxes.iter().enumerate().take(self.setup.dimension) {
                    let metric = self.metric(None, reference, axis);
                    let product = self.graph.multiply(volume, metric);
                    // On a box the stretch along this axis cancels.
                    let area = if metric == Id::ZERO { metric } else { self.graph.ratio(product, Id::ONE) };
                    let term = self.graph.multiply(area, flux);
                    row = self.graph.subtract(row, term);
                }
                self.draft.rows.push((Port::Slope(field, reference), row, balance.line));
            }
            self.weighted(Port::Value(field), volume, balance.source, balance.line);
        }
        for (index, lumped) in form.lumped.iter().enumerate() {
            self.weighted(Port::Lumped(index), volume, lumped.integrand, lumped.line);
        }
    }

    /// A field's fluxes with the diffusion that a shock on a line needs. It also notes the field's coefficients,
    /// and in several dimensions adds the rows that damp its highest modes.
    fn stabilised(&mut self, field: usize, balance: &Balance, volume: Id) -> [Id; 3] {
        let (dimension, mut fluxes) = (self.setup.dimension, balance.flux);
        let dependence = Dependence::of(self.graph, balance);
        let alone = dependence.diffusing.iter().chain(&dependence.stored).all(|&other| other == field);
        let node_share = self.setting(Setting::NodeShare);
        for axis in 0..dimension {
            let Some(coefficients) = stabilise::coefficients(self.graph, field, balance, axis) else { continue };
            let bound = coefficients.map(|id| self.bind(id, None));
            self.draft.transport.push(Transport { field, line: balance.line, alone, coefficients: bound });
            if dimension == 1 {
                let (stretch, value) = (self.channel(None, 0, true), State::Field(field).id(self.graph));
                let (spacing, slope) =
                    (self.graph.multiply(node_share, stretch), self.graph.derivative(Axis::Space(0), value));
                let added = stabilise::added_diffusion(self.graph, field, coefficients, spacing);
                let against = self.graph.multiply(added, slope);
                fluxes[0] = self.graph.subtract(fluxes[0], against);
            }
        }
        let drifting = (dimension > 1).then(|| Drifting::of(self.graph, field, balance, dimension)).flatten();
        for (reference, drifting) in (0..dimension).zip(drifting.iter().cycle()) {
            let metric: Vec<Id> = (0..dimension).map(|axis| self.metric(None, reference, axis)).collect();
            let damping = drifting.damping(self.graph, &metric, node_share);
            if damping != Id::ZERO {
                let mode = self.draft.port(self.graph, Port::Mode(field, reference));
                let weight = self.graph.multiply(volume, mode);
                self.weighted(Port::Mode(field, reference), weight, damping, balance.line);
            }
        }
        fluxes
    }

    fn points(&mut self, form: &Form) {
        let site_of = |site: Option<Id>| self.setup.sites.iter().rposition(|&own| Some(own) == site).unwrap_or(0);
        let lumped: Vec<usize> = form.lumped.iter().map(|lumped| site_of(lumped.site)).collect();
        let sources: Vec<usize> = form.sources.iter().map(|source| site_of(Some(source.site))).collect();
        for (index, (lumped, site)) in form.lumped.iter().zip(lumped).enumerate() {
            let row = self.bind(lumped.local, Some(site));
            self.draft.rows.push((Port::Lumped(index), row, lumped.line));
        }
        for (&PointSource { field, strength, .. }, site) in form.sources.iter().zip(sources) {
            let strength = self.bind(strength, Some(site));
            for (port, weight) in self.value_at(site, field) {
                self.draft.rows.push((port, self.graph.multiply(weight, strength), form.fields[field].line));
            }
        }
        for (site, closures) in form.faces.iter().enumerate().take(if self.setup.dimension == 1 { 2 } else { 0 }) {
            for (field, closure) in closures.iter().enumerate() {
                let term = self.bind(closure.term, Some(site));
                self.draft.rows.push((Port::SiteValue { site, field }, term, closure.line));
                if let Some(seam) = form.seam.filter(|_| closure.term != Id::ZERO) {
                    let value = self.draft.port(self.graph, Port::SiteValue { site, field });
                    let row = self.graph.scale(2.0 * site as f64 - 1.0, value);
                    self.draft.rows.push((Port::Lumped(seam + field), row, closure.line));
                }
            }
        }
    }

    fn fluxes(&mut self, face: usize, form: &Form) {
        let area = self.measure(Some(face / 2));
        for surface in form.surfaces.iter().filter(|surface| surface.face == face) {
            self.weighted(Port::Lumped(surface.lumped), area, surface.term, form.lumped[surface.lumped].line);
        }
        for (field, closure) in form.faces[face].iter().enumerate().filter(|own| !own.1.replaces) {
            self.weighted(Port::Value(field), area, closure.term, closure.line);
            let unmet = self.bind(closure.unmet, None);
            self.draft.unmet.extend((unmet != Id::ZERO).then_some((unmet, closure.line)));
        }
    }

    fn conditions(&mut self, face: usize, closures: &[Closure]) {
        for (field, closure) in closures.iter().enumerate().filter(|own| own.1.replaces) {
            let (claim, area) = (self.setting(Setting::Claim(field)), self.measure(Some(face / 2)));
            let share = self.graph.multiply(claim, area);
            self.weighted(Port::Value(field), share, closure.term, closure.line);
        }
    }

    fn weighted(&mut self, port: Port, weight: Id, term: Id, line: usize) {
        let term = self.term(term);
        self.draft.rows.push((port, self.graph.multiply(weight, term), line));
    }

    /// The volume that a point stands for, or its area on a face. On a box, that face lies `across` an axis.
    fn measure(&mut self, across: Option<usize>) -> Id {
        let axes = if self.setup.is_aligned { self.setup.dimension } else { 0 };
        (0..axes).filter(|&axis| Some(axis) != across).fold(self.setting(Setting::Weight), |product, axis| {
            let stretch = self.channel(None, axis, true);
            self.graph.multiply(product, stretch)
        })
    }

    fn setting(&mut self, setting: Setting) -> Id {
        self.draft.setting(self.graph, setting)
    }

    /// The leaf of a coordinate, or of the element's stretch along it, in a zone or at a site.
    fn channel(&mut self, site: Option<usize>, axis: usize, stretch: bool) -> Id {
        let is_same = |own: &&(Channel, Id)| matches!(own.0, Channel::Place { site: s, axis: a, stretch: l } if (s, a, l) == (site, axis, stretch));
        self.draft.channels.iter().find(is_same).map(|known| known.1).unwrap_or_else(|| {
            let leaf = self.graph.fresh(Uses::SPACE);
            self.draft.channels.push((Channel::Place { site, axis, stretch }, leaf));
            leaf
        })
    }

    /// The slope of a reference coordinate along an axis of space.
    fn metric(&mut self, site: Option<usize>, reference: usize, axis: usize) -> Id {
        match self.setup.is_aligned {
            false => self.setting(Setting::Metric { site, reference, axis }),
            true if reference != axis => Id::ZERO,
            true => {
                let stretch = self.channel(site, axis, true);
                self.graph.divide(Id::ONE, stretch)
            }
        }
    }

    /// The ports that give a field's value at a site, with their weights. In several dimensions no node follows
    /// a site, so the slopes enter with weights that are zero, but whose derivatives move the point.
    fn value_at(&mut self, site: usize, field: usize) -> Vec<(Port, Id)> {
        let (dimension, mut ports) = (self.setup.dimension, vec![(Port::SiteValue { site, field }, Id::ONE)]);
        for reference in (0..dimension).filter(|_| dimension > 1) {
            let mut weight = Id::ZERO;
            for axis in 0..dimension {
                let (named, found) = (self.position(Some(site), axis), self.channel(Some(site), axis, false));
                let (offset, metric) = (self.graph.subtract(named, found), self.metric(Some(site), reference, axis));
                let term = self.graph.multiply(metric, offset);
                weight = self.graph.add(weight, term);
            }
            ports.push((Port::SiteSlope { site, field, axis: reference }, weight));
        }
        ports
    }

    fn position(&mut self, site: Option<usize>, axis: usize) -> Id {
        match site.filter(|_| self.setup.dimension > 1) {
            Some(site) => coordinate(self.graph, self.setup.sites[site], axis, self.setup.dimension),
            None => self.channel(site, axis, false),
        }
    }

    /// A field's value, or its slope along an axis.
    fn field(&mut self, field: usize, site: Option<usize>, along: Option<usize>) -> Id {
        let slope = |axis| site.map_or(Port::Slope(field, axis), |site| Port::SiteSlope { site, field, axis });
        let ports = match (along, site) {
            (Some(axis), _) => {
                (0..self.setup.dimension).map(|own| (slope(own), self.metric(site, own, axis))).collect()
            }
            (None, Some(site)) => self.value_at(site, field),
            (None, None) => vec![(Port::Value(field), Id::ONE)],
        };
        ports.into_iter().filter(|own| own.1 != Id::ZERO).fold(Id::ZERO, |sum, (port, weight)| {
            let leaf = self.draft.port(self.graph, port);
            let term = self.graph.multiply(leaf, weight);
            self.graph.add(sum, term)
        })
    }

    /// A term of a zone in this block's leaves.
    fn term(&mut self, term: Id) -> Id {
        let Setup { dimension, is_aligned, .. } = self.setup;
        if dimension == 1 || !self.graph.within(&[term]).into_iter().any(|id| self.graph.node(id).is_step()) {
            return self.bind(term, None);
        }
        let node_share = self.setting(Setting::NodeShare);
        let metrics: Vec<Vec<Id>> =
            (0..dimension).map(|own| (0..dimension).map(|axis| self.metric(None, own, axis)).collect()).collect();
        let sum_of_squares = |graph: &mut Graph, parts: &[Id]| dot(graph, parts.iter().map(|&part| (part, part)));
        // The rise over the width of the cell across each pair of its sides.
        let mut spacing = |graph: &mut Graph, gradient: [Id; 3]| {
            let rise = |metric: &Vec<Id>| {
                let (along, square) = (dot(graph, metric.iter().copied().zip(gradient)), sum_of_squares(graph, metric));
                graph.ratio(along, square)
            };
            let rises: Vec<Id> = metrics.iter().map(rise).collect();
            let square = sum_of_squares(graph, &rises);
            let length = graph.unary(formula::Unary::Sqrt, square);
            graph.multiply(node_share, length)
        };
        let smoothed = stabilise::smooth_steps(self.graph, term, is_aligned, &mut spacing);
        self.bind(smoothed, None)
    }

    /// A formula in this block's leaves.
    fn bind(&mut self, term: Id, site: Option<usize>) -> Id {
        let mut pairs = Vec::new();
        for id in self.graph.pointwise(&[term]) {
            let (base, axes) = self.graph.peel(id);
            let along = axes.iter().find_map(|&axis| if let Axis::Space(own) = axis { Some(own) } else { None });
            let latch = self.setup.latches.iter().position(|latch| latch.is_some_and(|(test, _)| test == id));
            let leaf = match (State::of(self.graph, base), self.graph.node(id).clone()) {
                _ if axes.contains(&Axis::Time) => {
                    let storage = along.map_or(base, |axis| self.graph.total(base, Axis::Space(axis)));
                    let storage = self.bind(storage, site);
                    let memory = self.draft.memory(self.graph, storage);
                    let change = self.graph.subtract(storage, memory);
                    self.graph.multiply(change, self.shift)
                }
                _ if let Some(latch) = latch => self.setting(Setting::Latch(latch)),
                (Some(State::Lumped(lumped)), _) => self.draft.port(self.graph, Port::Lumped(lumped)),
                (Some(State::Field(field)), _) => self.field(field, site, along.map(usize::from)),
                (_, Node::Symbol(Symbol::Coordinate(Axis::Space(axis)))) => self.position(site, axis.into()),
                (_, Node::Symbol(Symbol::Normal(axis))) => self.setting(Setting::Normal(axis.into())),
                (_, Node::Call(call)) if site.is_none() => {
                    match self.setup.regions.iter().position(|&own| own == call.function) {
                        Some(region) => self.setting(Setting::Inside(region)),
                        None => continue,
                    }
                }
                _ => continue,
            };
            pairs.push((id, leaf));
        }
        self.graph.substitute(term, &pairs)
    }
}
