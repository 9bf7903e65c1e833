//! Finds a path's matches, within a [`Budget`].

use super::regexes::Regexes;
use super::{BYTES_PER_STEP, Budget, Exceeded, Filter, Operator, Path, Selector, Term};
use crate::json::{Name, Node, Step, View, from_either_end};
use std::cmp::Ordering;

/// Bounds the stack: each level of the document, and each filter, takes one.
const MAX_RECURSION: usize = 400;
/// The steps charged for the memory of a match, and for each level of its location.
const KEEPING: usize = 8;
/// The steps charged for finding one child, which is at most the search of a run.
const LOOKUP: usize = 8;

type Done<T = ()> = Result<T, Exceeded>;

impl Path<'_> {
    /// The matches, in order. One value may match several times.
    pub fn select<'a>(&'a self, root: Node<'a>, budget: &mut Budget) -> Done<Vec<Node<'a>>> {
        Ok(Search::run(self, root, budget, None)?.found)
    }

    /// The same with the location of each.
    pub fn locate<'a>(
        &'a self,
        root: Node<'a>,
        budget: &mut Budget,
    ) -> Done<impl Iterator<Item = (Vec<Step>, Node<'a>)> + use<'a>> {
        let search = Search::run(self, root, budget, Some(Trail::default()))?;
        Ok(search.trail.unwrap_or_default().locations.into_iter().zip(search.found))
    }
}

#[derive(Clone, Copy)]
enum Turn<'a> {
    Name(&'a [u8]),
    Stored(Name<'a>),
    Index(usize),
}

#[derive(Default)]
struct Trail<'a> {
    /// The way to the value that is being visited.
    turns: Vec<Turn<'a>>,
    locations: Vec<Vec<Step>>,
}

struct Search<'a> {
    root: Node<'a>,
    budget: Budget,
    recursion: usize,
    /// The matches so far, and above them the values of the terms that are being compared.
    found: Vec<Node<'a>>,
    /// `None` if no locations are wanted, as within a filter.
    trail: Option<Trail<'a>>,
    regexes: Option<Regexes<'a>>,
}

impl<'a> Search<'a> {
    /// A search that fails leaves the budget as it was.
    fn run(
        path: &'a Path,
        root: Node<'a>,
        budget: &mut Budget,
        trail: Option<Trail<'a>>,
    ) -> Done<Self> {
        let mut search =
            Self { root, budget: *budget, recursion: 0, found: Vec::new(), trail, regexes: None };
        search.walk(&path.selectors, root)?;
        *budget = search.budget;
        Ok(search)
    }

    #[inline]
    fn spend(&mut self, steps: usize) -> Done {
        self.budget.spend(steps)
    }

    fn keep(&mut self, node: Node<'a>) -> Done {
        self.found.push(node);
        let mut cost = KEEPING;
        if let Some(Trail { turns, locations }) = &mut self.trail {
            let mut name_bytes = 0;
            let step = |turn: &Turn| {
                let name = match *turn {
                    Turn::Index(index) => return Step::Index(index),
                    Turn::Name(name) => name,
                    Turn::Stored(name) => name.bytes(),
                };
                name_bytes += name.len();
                Step::Name(name.into())
            };
            let location: Vec<_> = turns.iter().map(step).collect();
            cost += location.len() * KEEPING + name_bytes / 4;
            let bytes = size_of_val(&location) + size_of_val(&*location) + name_bytes;
            self.budget.bytes = self.budget.bytes.saturating_sub(bytes);
            locations.push(location);
        }
        if size_of_val(&*self.found) > self.budget.bytes {
            return Err(Exceeded::Bytes);
        }
        self.spend(cost)
    }

    fn enter(&mut self, turn: Option<Turn<'a>>, selectors: &'a [Selector], node: Node<'a>) -> Done {
        self.spend(1)?;
        if self.recursion == MAX_RECURSION {
            return Err(Exceeded::Steps);
        }
        self.recursion += 1;
        if let Some(trail) = &mut self.trail {
            trail.turns.extend(turn);
        }
        self.walk(selectors, node)?;
        if let Some(trail) = &mut self.trail {
            trail.turns.pop();
        }
        self.recursion -= 1;
        Ok(())
    }

    fn walk(&mut self, selectors: &'a [Selector], node: Node<'a>) -> Done {
        let Some((selector, rest)) = selectors.split_first() else { return self.keep(node) };
        match selector {
            Selector::Name(_) | Selector::Index(_) => self.pick(selector, rest, node),
            Selector::Union(all) => all.iter().try_for_each(|one| self.pick(one, rest, node)),
            Selector::Slice { start, end, step } if node.is_array() => {
                let count = node.count();
                let [start, end] = [start, end].map(|index| from_either_end(*index, count));
                let indexes = start..end.min(count);
                self.spend(LOOKUP + indexes.len() / 4)?;
                let elements = indexes.clone().zip(node.children_from(indexes.start));
                for (index, (_, element)) in elements.step_by(*step) {
                    self.enter(Some(Turn::Index(index)), rest, element)?;
                }
                Ok(())
            }
            Selector::Slice { .. } => Ok(()),
            Selector::Wildcard => self.each_child(None, rest, node),
            Selector::Filter(filter) => self.each_child(Some(filter), rest, node),
            Selector::Descent => {
                self.walk(rest, node)?;
                self.each_child(None, selectors, node)
            }
        }
    }

    /// Follows a single name or index.
    fn pick(&mut self, selector: &'a Selector, rest: &'a [Selector], node: Node<'a>) -> Done {
        let child = match selector {
            Selector::Name(name) if node.is_object() => {
                self.spend(LOOKUP + name.len() / BYTES_PER_STEP)?;
                node.member(name).map(|(_, value)| (Turn::Name(name), value))
            }
            Selector::Index(index) if node.is_array() => {
                self.spend(LOOKUP)?;
                // Counting a packed array takes a pass over it, which only a negative index needs.
                let index = from_either_end(*index, if *index < 0 { node.count() } else { 0 });
                node.children_from(index).next().map(|(_, element)| (Turn::Index(index), element))
            }
            _ => return self.spend(1),
        };
        child.map_or(Ok(()), |(turn, child)| self.enter(Some(turn), rest, child))
    }

    fn each_child(
        &mut self,
        filter: Option<&'a Filter>,
        rest: &'a [Selector],
        node: Node<'a>,
    ) -> Done {
        let is_array = node.is_array();
        for (index, (name, child)) in node.children().enumerate() {
            if let Some(filter) = filter {
                let trail = self.trail.take();
                let passes = self.passes(filter, child)?;
                self.trail = trail;
                if !passes {
                    continue;
                }
            }
            let turn = if is_array { Turn::Index(index) } else { Turn::Stored(name) };
            self.enter(Some(turn), rest, child)?;
        }
        Ok(())
    }

    fn passes(&mut self, filter: &'a Filter, node: Node<'a>) -> Done<bool> {
        let start = self.found.len();
        let passes = match filter {
            Filter::Any(parts) | Filter::All(parts) => {
                let decisive = matches!(filter, Filter::Any(_));
                for part in parts {
                    if self.passes(part, node)? == decisive {
                        return Ok(decisive);
                    }
                }
                !decisive
            }
            Filter::Exists(term) => self.evaluate(term, node)? > start,
            Filter::Compare(left, operator, right) => {
                let (middle, end) = (self.evaluate(left, node)?, self.evaluate(right, node)?);
                let mut holds = false;
                for (left, right) in
                    (start..middle).flat_map(|left| (middle..end).map(move |it| (left, it)))
                {
                    holds = self.compare(self.found[left], *operator, self.found[right])?;
                    if holds {
                        break;
                    }
                }
                holds != (*operator == Operator::NotEqual)
            }
        };
        self.found.truncate(start);
        Ok(passes)
    }

    /// Adds the term's values to `found`, and returns where they end.
    fn evaluate(&mut self, term: &'a Term, current: Node<'a>) -> Done<usize> {
        match term {
            Term::Literal(value) => self.keep(value.node()),
            Term::Current(selectors) => self.enter(None, selectors, current),
            Term::Root(selectors) => self.enter(None, selectors, self.root),
        }?;
        Ok(self.found.len())
    }

    /// For `!=` it tests equality, since that holds where no pair is equal.
    fn compare(&mut self, left: Node<'a>, operator: Operator, right: Node<'a>) -> Done<bool> {
        let shorter = left.weight().min(right.weight());
        self.spend(1 + shorter / BYTES_PER_STEP)?;
        let order = match (left.view(), right.view()) {
            (View::String(text), View::String(pattern)) if operator == Operator::Matches => {
                let regexes = self.regexes.get_or_insert_default();
                return regexes.is_match(pattern, text, &mut self.budget);
            }
            (View::String(left), View::String(right)) => Some(left.cmp(right)),
            (View::Number(left), View::Number(right)) => left.compare(right),
            (View::Boolean(left), View::Boolean(right)) => Some(left.cmp(&right)),
            (View::Null, View::Null) => Some(Ordering::Equal),
            _ if matches!(operator, Operator::Equal | Operator::NotEqual) => {
                self.spend(shorter)?;
                return Ok(left == right);
            }
            _ => None,
        };
        Ok(order.is_some_and(|order| match operator {
            Operator::Equal | Operator::NotEqual => order.is_eq(),
            Operator::Less => order.is_lt(),
            Operator::LessOrEqual => order.is_le(),
            Operator::Greater => order.is_gt(),
            Operator::GreaterOrEqual => order.is_ge(),
            Operator::Matches => false,
        }))
    }
}
