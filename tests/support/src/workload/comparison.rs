//! When two servers' replies count as the same. Anything but `Exact` is for commands whose replies
//! differ between two runs of Redis itself, and forgives only that difference.

use std::mem::discriminant;

use crate::{PATIENCE, Reply};

/// Workloads keep relative deadlines before this second and absolute ones after it, so that
/// absolute ones can be compared exactly.
const YEAR_2200: i64 = 7_258_118_400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    Exact,
    /// The same groups of `width` items, in any order.
    Unordered {
        width: usize,
    },
    /// The same types and lengths.
    Shape,
    TimeLeft {
        per_second: i64,
    },
    Deadline {
        per_second: i64,
    },
    /// The same distinct groups of `width` items, once the cursor is back at 0.
    Scan {
        width: usize,
    },
    /// Any page of a scan whose cursor cannot be followed.
    Page,
    /// Exact, but for the values of these fields.
    Except(Vec<String>),
    /// Exact, but for the times in a stream's replies, and the size of Redis's radix tree.
    Deliveries,
    /// The pairs of each map, and the bytes of each string, in any order: a string may hold a JSON
    /// object whose members RedisJSON gives in a random order.
    AnyOrder,
    /// One comparison for each item, as for EXEC.
    Each(Vec<Comparison>),
}

impl Comparison {
    pub(super) fn parse(text: &str) -> Result<Comparison, String> {
        Ok(match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Comparison::Exact,
            ["unordered"] => Comparison::Unordered { width: 1 },
            ["unordered", "pairs"] => Comparison::Unordered { width: 2 },
            ["any", "order"] => Comparison::AnyOrder,
            ["shape"] => Comparison::Shape,
            ["seconds", "left"] => Comparison::TimeLeft { per_second: 1 },
            ["millis", "left"] => Comparison::TimeLeft { per_second: 1000 },
            ["deadline", "seconds"] => Comparison::Deadline { per_second: 1 },
            ["deadline", "millis"] => Comparison::Deadline { per_second: 1000 },
            ["deliveries"] => Comparison::Deliveries,
            ["scan"] => Comparison::Scan { width: 1 },
            ["scan", "pairs"] => Comparison::Scan { width: 2 },
            ["except", ref fields @ ..] => {
                Comparison::Except(fields.iter().map(|&field| field.into()).collect())
            }
            _ => return Err(format!("no comparison is called {text:?}")),
        })
    }

    /// The comparison for the same command inside a transaction.
    pub fn queued(&self) -> Comparison {
        if let Comparison::Scan { .. } = self { Comparison::Page } else { self.clone() }
    }

    /// The reply without some of what is forgiven: all of it, in the case of JSON's commands. The
    /// position and wording of a JSON path's syntax error never count.
    pub fn essence(&self, reply: &Reply) -> Reply {
        const BAD_PATH: &str = "Error occurred at position";
        let mut reply = reply.clone();
        for item in reply.items_mut().into_iter().flatten() {
            *item = self.essence(item);
        }
        match (self, &mut reply) {
            (_, Reply::Error(text)) if text.starts_with(BAD_PATH) => text.truncate(BAD_PATH.len()),
            (Comparison::Shape, Reply::Integer(number)) => *number = 0,
            (Comparison::AnyOrder, Reply::Bulk(bytes)) => bytes.sort_unstable(),
            (Comparison::AnyOrder, Reply::Map(items)) => items.as_chunks_mut::<2>().0.sort(),
            _ => {}
        }
        reply
    }

    pub fn accepts(&self, ours: &Reply, theirs: &Reply) -> bool {
        if ours == theirs || self.essence(ours) == self.essence(theirs) {
            return true;
        }
        if discriminant(ours) != discriminant(theirs) || ours.is_error() {
            return false;
        }
        match (ours, theirs) {
            (&Reply::Integer(ours), &Reply::Integer(theirs)) => self.accepts_integers(ours, theirs),
            (Reply::Array(_) | Reply::Set(_) | Reply::Map(_) | Reply::Push(_), _) => {
                self.accepts_items(ours.items(), theirs.items())
            }
            _ => *self == Comparison::Shape,
        }
    }

    fn accepts_integers(&self, ours: i64, theirs: i64) -> bool {
        let close = |per_second: i64| {
            ours > 0
                && theirs > 0
                && (ours - theirs).abs() <= PATIENCE.as_secs() as i64 * per_second
        };
        match *self {
            Comparison::Shape => true,
            Comparison::TimeLeft { per_second } => close(per_second),
            Comparison::Deadline { per_second } => {
                close(per_second) && theirs / per_second < YEAR_2200
            }
            _ => false,
        }
    }

    fn accepts_items(&self, ours: &[Reply], theirs: &[Reply]) -> bool {
        if let Comparison::Scan { width } = *self {
            let [mut ours, mut theirs] = [ours, theirs].map(|items| sorted(items, width));
            ours.dedup();
            theirs.dedup();
            return ours == theirs;
        }
        let mut pairs = ours.iter().zip(theirs);
        ours.len() == theirs.len()
            && match self {
                Comparison::Unordered { width } => sorted(ours, *width) == sorted(theirs, *width),
                Comparison::Page => true,
                Comparison::Each(each) => {
                    each.len() == ours.len()
                        && pairs.zip(each).all(|((ours, theirs), one)| one.accepts(ours, theirs))
                }
                Comparison::Except(fields) => {
                    ours.chunks(2).zip(theirs.chunks(2)).all(|(ours, theirs)| {
                        ours == theirs
                            || ours[0] == theirs[0] && fields.contains(&ours[0].to_string())
                    })
                }
                Comparison::Deliveries => pairs.enumerate().all(|(index, pair)| match pair {
                    (&Reply::Integer(one), &Reply::Integer(other)) if is_time(ours, index) => {
                        one.min(other) >= 0 && one.abs_diff(other) <= PATIENCE.as_millis() as u64
                            || one == other
                    }
                    (one, other) => self.accepts(one, other),
                }),
                _ => pairs.all(|(ours, theirs)| self.accepts(ours, theirs)),
            }
    }
}

/// A time has one of these names, or comes just before the count that ends a pending entry.
fn is_time(items: &[Reply], index: usize) -> bool {
    let names = ["seen-time", "active-time", "idle", "inactive", "radix-tree-nodes"];
    matches!(items[index + 1..], [Reply::Integer(_)])
        || index > 0 && names.contains(&items[index - 1].to_string().as_str())
}

fn sorted(items: &[Reply], width: usize) -> Vec<&[Reply]> {
    // RESP3 nests some pairs that RESP2 flattens.
    let nested = matches!(items.first(), Some(Reply::Array(_)));
    let mut groups: Vec<_> = items.chunks(if nested { 1 } else { width }).collect();
    groups.sort();
    groups
}

#[test]
fn each_comparison_forgives_only_its_own_difference() {
    for (name, ours, theirs, accepted) in [
        ("", "$-1 ", "*-1 ", false),
        ("", "*2 :1 :2 ", "*2 :2 :1 ", false),
        ("unordered", "*2 :1 :2 ", "*2 :2 :1 ", true),
        ("unordered", "*2 :1 :2 ", "~2 :2 :1 ", false),
        ("unordered pairs", "*2 :1 :2 ", "*2 :2 :1 ", false),
        ("any order", "%2 +a :1 +b :2 ", "%2 +b :2 +a :1 ", true),
        ("any order", "%2 +a :1 +b :2 ", "%2 +b :1 +a :2 ", false),
        ("any order", "*2 :1 :2 ", "*2 :2 :1 ", false),
        ("shape", "*1 +a ", "*1 +b ", true),
        ("shape", "*1 +a ", "*2 +a +b ", false),
        ("shape", "-A ", "-B ", false),
        ("seconds left", ":1000 ", ":999 ", true),
        ("seconds left", ":-1 ", ":-2 ", false),
        ("deadline seconds", ":2000000001 ", ":2000000000 ", true),
        ("deadline seconds", ":8000000001 ", ":8000000000 ", false),
        ("scan", "*3 :1 :2 :1 ", "*2 :2 :1 ", true),
        ("scan", "*1 :1 ", "*2 :2 :1 ", false),
        ("deliveries", "*3 +id :7 :1 ", "*3 +id :9 :1 ", true),
        ("deliveries", "*3 +id :7 :1 ", "*3 +id :7 :2 ", false),
        ("deliveries", "%1 +idle :0 ", "%1 +idle :3 ", true),
        ("deliveries", "%1 +idle :0 ", "%1 +idle :-1 ", false),
        ("except id", "%1 +id :1 ", "%1 +id :2 ", true),
        ("except id", "%1 +proto :3 ", "%1 +proto :2 ", false),
    ] {
        let [ours, theirs] =
            [ours, theirs].map(|text| Reply::parse(text.replace(' ', "\r\n").as_bytes()));
        assert_eq!(
            Comparison::parse(name).unwrap().accepts(&ours, &theirs),
            accepted,
            "{name}: {ours:?} {theirs:?}"
        );
    }
}
