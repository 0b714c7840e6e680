//! Fitted networks as ONNX models, for other programs to run.

use crate::error::{Error, listed};
use crate::problem::Sought;
use crate::solution::Solution;
use approx::shape::Span;
use formula::{Node, Symbol, Uses};
use indexmap::IndexMap;
use onnx::{Graph, Value};
use std::fmt;
use std::path::Path;

pub use onnx::Precision;

/// An ONNX model that takes a matrix `inputs` and gives a matrix `outputs`, each with a row for every point.
#[derive(Clone, Debug)]
pub struct Export {
    /// The content of the file.
    pub bytes: Vec<u8>,
    /// What the columns of the input are.
    pub inputs: Vec<String>,
    /// What those of the output are.
    pub outputs: Vec<String>,
    /// The labels of each input that has some. It is given as the label's place among them, from 0.
    pub labels: IndexMap<String, Vec<String>>,
}

impl Export {
    pub(crate) fn new(
        graph: Graph,
        inputs: Vec<String>,
        labels: IndexMap<String, Vec<String>>,
        outputs: Vec<(String, Value)>,
    ) -> Export {
        let (outputs, values): (Vec<String>, Vec<Value>) = outputs.into_iter().unzip();
        let metadata = [
            ("inputs", serde_json::json!(inputs)),
            ("outputs", serde_json::json!(outputs)),
            ("labels", serde_json::json!(labels)),
        ];
        let metadata = metadata.map(|(key, json)| (key.to_owned(), json.to_string()));
        Export { bytes: graph.encode(inputs.len(), &values, metadata.into()), inputs, outputs, labels }
    }

    /// Writes the file, whose name must end in `.onnx`, so that a slip cannot overwrite a table.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        if path.extension().is_none_or(|extension| extension != "onnx") {
            return Err(Error::input(format!("{} is not the name of an ONNX file", path.display()), "end it in .onnx"));
        }
        std::fs::write(path, &self.bytes)
            .map_err(|error| Error::input(format!("cannot write {}: {error}", path.display()), ""))
    }
}

impl fmt::Display for Export {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = format!("It takes {}, and gives {}.", listed(&self.inputs), listed(&self.outputs));
        for (input, labels) in &self.labels {
            text += &format!(" `{input}` counts {} from 0.", listed(labels));
        }
        out.write_str(&report::printable(&text))
    }
}

impl Solution {
    /// The unknown function with this `name`, or else the result's one network: that of the states on the pinn route,
    /// or a function with `form = "network"`.
    pub fn export(&self, name: Option<&str>, precision: Precision) -> Result<Export, Error> {
        let is_network = |sought: &Sought| matches!(sought.representation.shape.span, Span::Network(_));
        let functions: Vec<(usize, &Sought)> =
            self.problem.scope.sought.iter().enumerate().filter(|own| is_network(own.1)).collect();
        let names = || listed(functions.iter().map(|own| own.1.name()));
        let graph = Graph::new(precision);
        let export = match (name, &functions[..]) {
            (None, _) if self.problem.network.is_some() => self.export_states(graph),
            (None, [(index, _)]) => self.export_function(*index, graph),
            (Some(name), _) if let Some((index, _)) = functions.iter().find(|own| own.1.name() == name) => {
                self.export_function(*index, graph)
            }
            (_, []) => {
                let remedy = "solve with method = \"pinn\" for the states, or with form = \"network\" for a function";
                return Err(Error::input("the result holds no such network", remedy));
            }
            _ => {
                return Err(Error::input(format!("the networks of this result are {}", names()), "name one with --of"));
            }
        };
        export.ok_or_else(|| Error::input("the network reads a function that ONNX does not have", ""))
    }

    fn export_states(&self, mut graph: Graph) -> Option<Export> {
        let (scope, network) = (&self.problem.scope, self.problem.network.as_ref()?);
        let is_read =
            |symbol: &Symbol| !matches!(symbol, Symbol::Input(_)) || self.problem.model_inputs.contains(symbol);
        let (inputs, symbols): (Vec<String>, Vec<Symbol>) =
            scope.settings().filter(|own| is_read(&own.symbol)).map(|own| (own.name.clone(), own.symbol)).unzip();
        let states = network.trained.export(&network.ansatz, &symbols, &mut graph)?;
        let value = |symbol: Symbol| states.iter().find(|state| state.0 == symbol).map(|state| state.1);
        let outputs = scope.variables.iter().filter_map(|own| Some((own.name.clone(), value(own.symbol)?))).collect();
        let labels = inputs.iter().filter_map(|name| Some((name.clone(), scope.labels.of(name)?.to_vec()))).collect();
        Some(Export::new(graph, inputs, labels, outputs))
    }

    fn export_function(&self, index: usize, mut graph: Graph) -> Option<Export> {
        let (mut scope, sought) = (self.problem.scope.clone(), &self.problem.scope.sought[index]);
        let (shape, values) = (&sought.representation.shape, &self.fitted.values);
        let Span::Network(features) = &shape.span else { return None };
        let count = shape.intervals.len();
        let arguments =
            (0..count as u32).map(|k| scope.graph.symbol(Symbol::Fresh(u32::MAX - k, Uses::NOTHING))).collect();
        let formula = scope.call_function(index, arguments);
        let value = graph.formula(
            &scope.graph,
            formula,
            &mut |graph: &mut Graph, node: &Node, arguments: &[Value]| match *node {
                Node::Symbol(Symbol::Fresh(k, _)) => Some(graph.columns(Value::INPUTS, &[(u32::MAX - k) as usize])),
                Node::Symbol(Symbol::Parameter(k)) => Some(graph.constant(1, &[values[k]])),
                Node::Call(_) => {
                    let [middles, halves]: [Vec<f64>; 2] = [1.0, -1.0]
                        .map(|sign| shape.intervals.iter().map(|[low, high]| 0.5 * (high + sign * low)).collect());
                    let mut x = graph.beside(arguments);
                    for (operator, row) in [("Sub", &middles[..]), ("Div", &halves), ("Max", &[-1.0]), ("Min", &[1.0])]
                    {
                        x = graph.with_row(operator, x, row);
                    }
                    let (network, weights) = features.combined(&values[sought.coefficients.clone()]);
                    Some(graph.network(&network, &weights, x))
                }
                _ => None,
            },
        )?;
        let inputs = sought.declared.of.iter().map(|argument| argument.name.clone()).collect();
        Some(Export::new(graph, inputs, IndexMap::new(), vec![(sought.name().into(), value)]))
    }
}
