//! A surrogate of networks as an ONNX model.

use indexmap::IndexMap;
use onnx::{Graph, Value};

use super::inputs::{Input, Scale};
use super::surrogate::{Fitted, Model, Surrogate};
use crate::{Error, Export, Precision};

impl Surrogate {
    /// The predicted values of the target with this `name`, or else of all targets.
    pub fn export(&self, name: Option<&str>, precision: Precision) -> Result<Export, Error> {
        let names: Vec<&str> = self.targets.iter().map(|target| &target.name[..]).collect();
        if let Some(stray) = name.filter(|name| !names.contains(name)) {
            return Err(crate::suggest::unknown_name(stray, "a target", &names));
        }
        let (mut graph, mut features, mut labels) = (Graph::new(precision), Vec::new(), IndexMap::new());
        for (place, Input { name, scale }) in self.inputs.iter().enumerate() {
            let column = graph.columns(Value::INPUTS, &[place]);
            features.push(match scale {
                Scale::Plain => column,
                Scale::Logarithmic => graph.apply("Log", &[column]),
                Scale::Labels(own) => {
                    labels.insert(name.clone(), own.clone());
                    let places: Vec<f64> =
                        (own.len() - Input::marked(own).len()..own.len()).map(|place| place as f64).collect();
                    let places = graph.constant(1, &places);
                    graph.compare("Equal", [column, places])
                }
            });
        }
        let features = graph.beside(&features);
        let output = |Fitted { name, model, .. }: &Fitted| {
            let Model::Numbers(numbers) = model else {
                return Err(Error::input(format!("`{name}` holds labels, and only numbers can be exported"), ""));
            };
            let value = numbers.regressor.export(&mut graph, features).ok_or_else(|| {
                Error::input(
                    format!("`{name}` was fitted by Gaussian processes, and only networks can be exported"),
                    "fit again with --method network",
                )
            })?;
            Ok((name.clone(), if numbers.log { graph.apply("Exp", &[value]) } else { value }))
        };
        let chosen = self.targets.iter().filter(|target| name.is_none_or(|name| name == target.name));
        let outputs = chosen.map(output).collect::<Result<_, _>>()?;
        Ok(Export::new(graph, self.inputs.iter().map(|input| input.name.clone()).collect(), labels, outputs))
    }
}
