//! Ties a tape's unknowns to parameters: those of a problem, or for a loss by itself, a list of its own.

use super::network::Weighted;
use super::{Entry, Scheme};
use crate::error::Error;
use crate::problem::{Form, Link, Problem, Representation, Scope, linked, value_of};
use ::scheme::Binding;
use formula::{Graph, Id};
use rand::SeedableRng;
use std::ops::Range;
use std::sync::Arc;

pub enum Part {
    Numbers,
    /// The problem's function with this number.
    Sought(usize),
    /// A network with all its weights free, and its number in the graph.
    Network(Arc<Weighted>, usize, Link),
}

pub struct Bound {
    pub scope: Scope,
    /// What each unknown is, and its parameters.
    pub parts: Vec<(Part, Range<usize>)>,
    pub guesses: Vec<f64>,
}

impl Bound {
    pub fn of(problem: &Problem, unknowns: &[Entry]) -> Result<Bound, Error> {
        let scope = problem.scope.clone();
        let part = |own: &Entry| {
            let function = scope
                .sought
                .iter()
                .position(|sought| sought.name() == own.name && sought.declared.of.len() == own.declared.of.len());
            let first = own
                .names()
                .next()
                .and_then(|name| scope.parameters.iter().position(|parameter| parameter.name == name));
            let numbers = first
                .map(|first| first..first + own.count.unwrap_or(1))
                .filter(|range| range.end <= scope.parameters.len());
            let found = if own.is_function() {
                function.map(|index| (Part::Sought(index), scope.sought[index].parameters()))
            } else {
                numbers.map(|range| (Part::Numbers, range))
            };
            found.ok_or_else(|| {
                Error::input(format!("the result has no `{}`", own.name), "give a result of this scheme")
            })
        };
        Ok(Bound { parts: unknowns.iter().map(part).collect::<Result<_, _>>()?, guesses: problem.guesses(), scope })
    }

    /// Every function as the constant that is its guess.
    pub fn constants(scheme: &Scheme) -> Bound {
        Bound::new(scheme, None, 0)
    }

    /// Each function on its intervals, close to its guess. Functions come first, since the scope counts only theirs.
    pub fn new(scheme: &Scheme, intervals: Option<&[Vec<[f64; 2]>]>, seed: u64) -> Bound {
        let (mut scope, mut random) = (Scope::default(), rand_chacha::ChaCha8Rng::seed_from_u64(seed));
        let mut in_basis = |(index, Entry { declared, .. }): (usize, &Entry)| {
            let is_network = declared.form == Form::Network && intervals.is_some();
            let representation =
                || intervals.map(|all| Representation::first(declared, all[index].clone(), declared.first_link()));
            (!declared.of.is_empty() && !is_network)
                .then(|| scope.declare_function(declared, representation().as_ref()))
        };
        let sought: Vec<Option<usize>> = scheme.unknowns.iter().enumerate().map(&mut in_basis).collect();
        let (mut parts, mut guesses) = (Vec::new(), scope.parameters.iter().map(|own| own.guess).collect::<Vec<_>>());
        for (index, (own, sought)) in scheme.unknowns.iter().zip(sought).enumerate() {
            let first = guesses.len();
            parts.push(match (sought, intervals.filter(|_| own.is_function())) {
                (Some(sought), _) => (Part::Sought(sought), scope.sought[sought].parameters()),
                (_, Some(intervals)) => {
                    let network = Arc::new(Weighted::new(&own.declared.size, intervals[index].clone(), first));
                    guesses.extend(network.first_weights(&mut random));
                    let number = scope.graph.register(network.clone());
                    (Part::Network(network, number, own.declared.first_link()), first..guesses.len())
                }
                _ => {
                    guesses.resize(first + own.count.unwrap_or(1), own.declared.guess);
                    (Part::Numbers, first..guesses.len())
                }
            });
        }
        Bound { scope, parts, guesses }
    }
}

impl Binding for Bound {
    fn parameters(&self) -> usize {
        self.guesses.len()
    }

    fn first(&self, unknown: usize) -> usize {
        self.parts[unknown].1.start
    }

    fn graph(&mut self) -> &mut Graph {
        &mut self.scope.graph
    }

    fn call(&mut self, unknown: usize, arguments: &[Id]) -> Id {
        match self.parts[unknown].0 {
            Part::Sought(index) => self.scope.call_function(index, arguments.to_vec()),
            Part::Network(_, function, link) => {
                let sum = value_of(&mut self.scope.graph, function, arguments.to_vec());
                linked(link, &mut self.scope.graph, sum)
            }
            Part::Numbers => Id::ZERO,
        }
    }
}
