//! Writes networks and formulas as ONNX models.
//!
//! A model takes one matrix, `inputs`, and gives one, `outputs`. They and every value between have a row for each
//! point; a constant is a single row, which ONNX broadcasts.

mod formulas;
mod networks;
mod proto;

use prost::Message;

/// Old enough for the runtimes that are built into other programs.
const IR_VERSION: i64 = 7;
const OPERATOR_SET: i64 = 13;

/// The type of a model's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// 32 bits, which every runtime takes.
    Single,
    /// 64 bits, as the network was fitted in.
    Double,
}

/// A matrix in a [`Graph`].
#[derive(Clone, Copy, Debug)]
pub struct Value(usize);

impl Value {
    /// The model's input.
    pub const INPUTS: Value = Value(0);

    fn name(self) -> String {
        if self.0 == 0 { "inputs".into() } else { format!("v{}", self.0) }
    }
}

/// A model being built.
#[derive(Debug)]
pub struct Graph {
    precision: Precision,
    graph: proto::Graph,
}

impl Graph {
    /// A model with no operations yet.
    pub fn new(precision: Precision) -> Graph {
        Graph { precision, graph: proto::Graph { name: "backsolve".into(), ..Default::default() } }
    }

    fn next(&self) -> Value {
        Value(1 + self.graph.node.len() + self.graph.initializer.len())
    }

    fn element_type(&self) -> i32 {
        if self.precision == Precision::Single { proto::FLOAT } else { proto::DOUBLE }
    }

    fn tensor(&mut self, dims: &[usize], data_type: i32, raw_data: Vec<u8>) -> Value {
        let (value, dims) = (self.next(), dims.iter().map(|&size| size as i64).collect());
        self.graph.initializer.push(proto::Tensor { dims, data_type, name: value.name(), raw_data });
        value
    }

    /// A constant with so many rows, given row after row.
    pub fn constant(&mut self, rows: usize, entries: &[f64]) -> Value {
        let bytes = match self.precision {
            Precision::Single => entries.iter().flat_map(|&entry| (entry as f32).to_le_bytes()).collect(),
            Precision::Double => entries.iter().flat_map(|entry| entry.to_le_bytes()).collect(),
        };
        self.tensor(&[rows, entries.len() / rows], self.element_type(), bytes)
    }

    fn node(&mut self, operator: &str, operands: &[Value], attribute: Option<(&str, i64)>) -> Value {
        let value = self.next();
        self.graph.node.push(proto::Node {
            input: operands.iter().map(|operand| operand.name()).collect(),
            output: value.name(),
            op_type: operator.into(),
            attribute: attribute.map(|(name, i)| proto::Attribute {
                name: name.into(),
                i,
                r#type: proto::INTEGER_ATTRIBUTE,
            }),
        });
        value
    }

    /// An operator by its ONNX name.
    pub fn apply(&mut self, operator: &str, operands: &[Value]) -> Value {
        self.node(operator, operands, None)
    }

    /// An operator whose second operand is a constant row.
    pub fn with_row(&mut self, operator: &str, value: Value, row: &[f64]) -> Value {
        let row = self.constant(1, row);
        self.apply(operator, &[value, row])
    }

    /// A comparison, as 1 or 0.
    pub fn compare(&mut self, operator: &str, operands: [Value; 2]) -> Value {
        let truth = self.apply(operator, &operands);
        self.node("Cast", &[truth], Some(("to", self.element_type().into())))
    }

    /// Some columns of a value.
    pub fn columns(&mut self, value: Value, places: &[usize]) -> Value {
        let bytes = places.iter().flat_map(|&place| (place as i64).to_le_bytes()).collect();
        let places = self.tensor(&[places.len()], proto::INT64, bytes);
        self.node("Gather", &[value, places], Some(("axis", 1)))
    }

    /// Values side by side. With none, a matrix of no columns.
    pub fn beside(&mut self, values: &[Value]) -> Value {
        match values {
            [] => self.columns(Value::INPUTS, &[]),
            [only] => *only,
            _ => self.node("Concat", values, Some(("axis", 1))),
        }
    }

    /// The file of the model with so many inputs, whose outputs are these columns.
    pub fn encode(mut self, inputs: usize, outputs: &[Value], metadata: Vec<(String, String)>) -> Vec<u8> {
        let joined = self.beside(outputs);
        let last = proto::Node { input: vec![joined.name()], op_type: "Identity".into(), ..Default::default() };
        self.graph.node.push(proto::Node { output: "outputs".into(), ..last });
        let elem_type = self.element_type();
        let matrix = |name: &str, columns: usize| {
            let rows = proto::Dimension { dim_value: None, dim_param: Some("rows".into()) };
            let dim = vec![rows, proto::Dimension { dim_value: Some(columns as i64), dim_param: None }];
            let tensor_type = proto::TensorType { elem_type, shape: proto::Shape { dim } };
            vec![proto::ValueInfo { name: name.into(), r#type: proto::Type { tensor_type } }]
        };
        let model = proto::Model {
            ir_version: IR_VERSION,
            producer_name: "backsolve".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: proto::Graph {
                input: matrix("inputs", inputs),
                output: matrix("outputs", outputs.len()),
                ..self.graph
            },
            opset_import: proto::OperatorSet { version: OPERATOR_SET },
            metadata_props: metadata.into_iter().map(|(key, value)| proto::Entry { key, value }).collect(),
        };
        model.encode_to_vec()
    }
}
