//! Roots and loops. Each calls the user's function once, to record its body.

use super::Array;
use crate::sparse::Colouring;
use crate::tape::{Kept, Op, Tape};

const MOST_DEPTH: usize = 16;
const MOST_STEPS: usize = 100_000_000;

impl Tape {
    /// Records a body. `write` gets the variable, cut into arrays like `firsts`, and a count that has no
    /// derivative. Returns those two whole, the joined firsts, and the joined results.
    #[track_caller]
    fn body(
        &self,
        name: &str,
        firsts: &[Array],
        write: impl FnOnce(&[Array], &Array) -> Vec<Array>,
    ) -> Option<[Array; 4]> {
        let first = self.join(&firsts.iter().collect::<Vec<_>>());
        if first.size() == 0 || self.lock().open.len() == MOST_DEPTH {
            self.refuse(name, format!("it has no state, or lies inside {MOST_DEPTH} others"), "");
            return None;
        }
        let [variable, count] = [&first.shape[..], &[]].map(|shape| self.push(name, Op::Variable, &[], shape));
        let mut record = self.lock();
        record.open.push(variable.node);
        let (cause, site) = (1 << record.open.len(), record.site.clone());
        for (own, moves) in [(&variable, cause), (&count, 0)] {
            let node = &mut record.nodes[own.node];
            (node.reads, node.moves, node.body) = (cause, moves, Some(variable.node));
        }
        drop(record);
        let results = write(&variable.split(firsts), &count);
        self.lock().site = site;
        let shapes = |arrays: &[Array]| arrays.iter().map(|array| array.shape.clone()).collect::<Vec<_>>();
        let result = self.join(&results.iter().collect::<Vec<_>>());
        self.lock().open.pop();
        if shapes(&results) != shapes(firsts) || result.size() != first.size() {
            let [given, returned] = [firsts, &results].map(|arrays| format!("{:?}", shapes(arrays)));
            let [given, returned] = [&given, &returned].map(|list| &list[1..list.len() - 1]);
            let trouble = format!("the function is given shape {given} but returns {returned}");
            self.refuse(name, trouble, "return one array for each state, in the same shape");
            return None;
        }
        Some([variable, count, first, result])
    }

    #[track_caller]
    fn close(&self, op: Op, operands: &[&Array], len: usize) -> Array {
        let node = self.lock().push(op, operands.iter().map(|operand| operand.node).collect(), len);
        Array { tape: self.clone(), node, shape: vec![len] }
    }

    /// The arrays at which all the residuals vanish, by a damped Newton's method from the guesses.
    #[track_caller]
    pub fn roots(&self, guesses: &[Array], residuals: impl FnOnce(&[Array]) -> Vec<Array>) -> Vec<Array> {
        let Some([variable, _, guess, residual]) = self.body("root", guesses, |states, _| residuals(states)) else {
            return guesses.to_vec();
        };
        let colouring = Colouring::of(&self.lock(), variable.node, residual.node);
        match colouring {
            Ok(colouring) => {
                let op = Op::Root { colouring: colouring.into(), parts: guesses.iter().map(Array::size).collect() };
                self.close(op, &[&variable, &guess, &residual], guess.size()).split(guesses)
            }
            Err((trouble, remedy)) => {
                self.refuse("root", trouble, remedy);
                guesses.to_vec()
            }
        }
    }

    /// Takes steps from the first states. `step` gets the states and the number of steps taken, and gives the next
    /// states. Each result has a leading axis of `steps + 1`, but only the entries that are used are stored.
    #[track_caller]
    pub fn march(
        &self,
        firsts: &[Array],
        steps: usize,
        step: impl FnOnce(&[Array], &Array) -> Vec<Array>,
    ) -> Vec<Array> {
        if steps > MOST_STEPS {
            self.refuse("march", format!("{steps} steps are more than {MOST_STEPS}"), "");
            return firsts.to_vec();
        }
        let Some([variable, count, first, next]) = self.body("march", firsts, step) else { return firsts.to_vec() };
        let march = self.close(Op::Loop { steps }, &[&variable, &count, &first, &next], 0);
        let (mut histories, mut start) = (Vec::new(), 0);
        for own in firsts {
            let history = self.close(Op::History(Kept::Always(start, own.size())), &[&march], (steps + 1) * own.size());
            histories.push(history.reshape(&[&[steps + 1], &own.shape[..]].concat()));
            start += own.size();
        }
        histories
    }
}

impl Array {
    fn split(&self, like: &[Array]) -> Vec<Array> {
        let mut end = 0;
        let part = |own: &Array| {
            end += own.size();
            self.tape.push("slice", Op::Slice(end - own.size()), &[self], &own.shape)
        };
        like.iter().map(part).collect()
    }

    /// The array at which `residual` vanishes, by Newton's method from this one. Its sparse Jacobian is derived.
    #[track_caller]
    pub fn root(&self, residual: impl FnOnce(&Array) -> Array) -> Array {
        self.tape.roots(std::slice::from_ref(self), |states| vec![residual(&states[0])]).remove(0)
    }

    /// [`Tape::march`] with this as the only state.
    #[track_caller]
    pub fn march(&self, steps: usize, step: impl FnOnce(&Array, &Array) -> Array) -> Array {
        self.tape.march(std::slice::from_ref(self), steps, |states, count| vec![step(&states[0], count)]).remove(0)
    }

    /// A function of each row, which is recorded once and gives an array of this shape.
    #[track_caller]
    pub fn map(&self, shape: &[usize], function: impl FnOnce(&Array) -> Array) -> Array {
        let rows = self.shape.first().copied().unwrap_or(0);
        self.tape.number(0.0).broadcast(shape).march(rows, |_, count| function(&self.rows(count))).slice(1..)
    }
}
