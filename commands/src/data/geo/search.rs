//! GEOSEARCH and its older spellings, which differ only in how they write one query.

use super::{locate, meters_in, point, write_distance, write_point};
use crate::data::sorted_sets::store_and_propagate;
use crate::prelude::*;
use ostraca_storage::collections::SortedSet;
use ostraca_storage::geo::{Area, Point, Shape};
use ostraca_text::parse_f64;

pub(super) const COMMANDS: &[Command] =
    &[GEOSEARCH, GEOSEARCHSTORE, GEORADIUS, GEORADIUS_RO, GEORADIUSBYMEMBER, GEORADIUSBYMEMBER_RO];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Radius { by_member: bool, may_store: bool },
    Search,
    SearchStore,
}

#[derive(Default)]
struct Query<'r> {
    /// `None` if the centre is given as a member of a key that is missing.
    centre: Option<Point>,
    by_member: Option<bool>,
    shape: Option<(Shape, f64)>,
    descending: Option<bool>,
    count: Option<usize>,
    any: bool,
    with_distance: bool,
    with_hash: bool,
    with_point: bool,
    destination: Option<&'r [u8]>,
    stores_distance: bool,
}

fn circle(args: Args) -> Result<(Shape, f64), CommandError> {
    let radius = parse_f64(&args[0]).ok_or("ERR need numeric radius")?;
    if radius < 0.0 {
        return Err("ERR radius cannot be negative".into());
    }
    Ok((Shape::Circle { radius }, meters_in(&args[1])?))
}

fn rectangle(args: Args) -> Result<(Shape, f64), CommandError> {
    let width = parse_f64(&args[0]).ok_or("ERR need numeric width")?;
    let height = parse_f64(&args[1]).ok_or("ERR need numeric height")?;
    if width < 0.0 || height < 0.0 {
        return Err("ERR height or width cannot be negative".into());
    }
    Ok((Shape::Box { width, height }, meters_in(&args[2])?))
}

fn member(places: Option<&SortedSet>, name: &[u8]) -> Result<Option<Point>, CommandError> {
    match (places, locate(places, name)) {
        (Some(_), None) => Err("ERR could not decode requested zset member".into()),
        (_, point) => Ok(point),
    }
}

impl<'r> Query<'r> {
    fn parse(form: Form, args: Args<'r>, places: Option<&SortedSet>) -> Result<Self, CommandError> {
        let mut query = Self::default();
        let mut rest = args.from(match form {
            Form::Radius { by_member: false, .. } => {
                query.centre = Some(point(&args[2], &args[3])?);
                query.shape = Some(circle(args.from(4))?);
                6
            }
            Form::Radius { by_member: true, .. } => {
                query.centre = member(places, &args[2])?;
                query.shape = places.map(|_| circle(args.from(3))).transpose()?;
                5
            }
            Form::Search => 2,
            Form::SearchStore => {
                query.destination = args.get(1);
                3
            }
        });
        while !rest.is_empty() {
            rest = rest.from(1 + query.option(form, rest, places)?);
        }
        query.check(form, &args[0])?;
        Ok(query)
    }

    /// Takes the option that starts `rest`, and returns how many values it has.
    fn option(
        &mut self,
        form: Form,
        rest: Args<'r>,
        places: Option<&SortedSet>,
    ) -> Result<usize, CommandError> {
        let is_search = !matches!(form, Form::Radius { .. });
        let may_store = matches!(form, Form::Radius { may_store: true, .. });
        let is_circle = self.shape.map(|(shape, _)| matches!(shape, Shape::Circle { .. }));
        let mut values = 0;
        match (&*Word::new(&rest[0]), rest.len() - 1) {
            (b"withdist", _) => self.with_distance = true,
            (b"withhash", _) => self.with_hash = true,
            (b"withcoord", _) => self.with_point = true,
            (b"any", _) => self.any = true,
            (order @ (b"asc" | b"desc"), _) => self.descending = Some(order == b"desc"),
            (b"count", 1..) => match integer(&rest[1])? {
                ..=0 => return Err("ERR COUNT must be > 0".into()),
                count => {
                    self.count = Some(count as usize);
                    values = 1;
                }
            },
            (store @ (b"store" | b"storedist"), 1..) if may_store => {
                self.destination = rest.get(1);
                self.stores_distance = store != b"store";
                values = 1;
            }
            (b"storedist", _) if form == Form::SearchStore => self.stores_distance = true,
            (b"frommember", 1..) if is_search && self.by_member != Some(false) => {
                self.centre = member(places, &rest[1])?;
                self.by_member = Some(true);
                values = 1;
            }
            (b"fromlonlat", 2..) if is_search && self.by_member != Some(true) => {
                self.centre = Some(point(&rest[1], &rest[2])?);
                self.by_member = Some(false);
                values = 2;
            }
            (b"byradius", 2..) if is_search && is_circle != Some(false) => {
                self.shape = Some(circle(rest.from(1))?);
                values = 2;
            }
            (b"bybox", 3..) if is_search && is_circle != Some(true) => {
                self.shape = Some(rectangle(rest.from(1))?);
                values = 3;
            }
            _ => return Err(CommandError::Syntax),
        }
        Ok(values)
    }

    fn details(&self) -> usize {
        [self.with_distance, self.with_hash, self.with_point].into_iter().map(usize::from).sum()
    }

    fn check(&self, form: Form, name: &[u8]) -> Outcome {
        let is_search = !matches!(form, Form::Radius { .. });
        let name = name.escape_ascii();
        Err(if self.destination.is_some() && self.details() > 0 {
            let store = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            error!("ERR {store} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if is_search && self.by_member.is_none() {
            error!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {name}")
        } else if is_search && self.shape.is_none() {
            error!("ERR exactly one of BYRADIUS and BYBOX can be specified for {name}")
        } else if self.any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".into()
        } else {
            return Ok(());
        })
    }

    fn cost(&self, db: &Keyspace<'_>, places: Option<&SortedSet>) -> usize {
        let (Some(places), Some(centre), Some((shape, unit))) = (places, self.centre, self.shape)
        else {
            return 0;
        };
        let most = self.count.filter(|_| self.any).unwrap_or(usize::MAX).min(places.len());
        if db.is_costly(most) {
            most.min(Area { centre, shape, unit }.candidates(places))
        } else {
            0
        }
    }

    /// Each member with its score, and its distance in the query's unit.
    fn find<'s>(&self, places: Option<&'s SortedSet>) -> Vec<(&'s [u8], f64, f64)> {
        let (Some(places), Some(centre), Some((shape, unit))) = (places, self.centre, self.shape)
        else {
            return Vec::new();
        };
        let count = self.count.unwrap_or(usize::MAX);
        let found = Area { centre, shape, unit }.search(places);
        let mut found: Vec<_> = found.take(if self.any { count } else { usize::MAX }).collect();
        let nearest_first = (self.count.is_some() && !self.any).then_some(false);
        if let Some(descending) = self.descending.or(nearest_first) {
            let order = |a: &(_, _, f64), b: &(_, _, f64)| {
                if descending { b.2.total_cmp(&a.2) } else { a.2.total_cmp(&b.2) }
            };
            if count < found.len() && found.len() > 1000 {
                found.select_nth_unstable_by(count, order);
                found.truncate(count);
            }
            found.sort_by(order);
            found.truncate(count);
        }
        for place in found.iter_mut() {
            place.2 /= unit;
        }
        found
    }
}

fn search(form: Form, db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let places = db.get(&args[if form == Form::SearchStore { 2 } else { 1 }])?;
    let query = Query::parse(form, args, places)?;
    db.offload(query.cost(db, places), query.destination.is_some(), reply)?;
    let found = query.find(places);
    if let Some(destination) = query.destination {
        let (mut result, limits) = (SortedSet::default(), db.limits());
        for (member, score, distance) in found {
            result.insert(member, if query.stores_distance { distance } else { score }, &limits);
        }
        reply.count(result.len());
        let event = if form == Form::SearchStore { "geosearchstore" } else { "georadiusstore" };
        // Redis releases differ in the members that ANY picks, in rounding, and in how units may be
        // spelled, so the result is propagated in place of the command.
        store_and_propagate(db, destination, result, Event::sorted_set(event));
        return Ok(());
    }
    reply.array(found.len());
    reply.stream();
    for (member, score, distance) in found {
        if query.details() > 0 {
            reply.array(1 + query.details());
        }
        reply.bulk(member);
        if query.with_distance {
            write_distance(reply, distance);
        }
        if query.with_hash {
            reply.integer(score as i64);
        }
        if query.with_point {
            write_point(reply, Point::from_score(score));
        }
    }
    Ok(())
}

const GEOSEARCH: Command = Command {
    name: "geosearch",
    syntax: "key <FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS radius <M | KM | \
        FT | MI> | BYBOX width height <M | KM | FT | MI>> [ASC | DESC] [COUNT count [ANY]] \
        [WITHCOORD] [WITHDIST] [WITHHASH]",
    summary: "Finds the places within a circle or a box.",
    arity: AtLeast(7),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| search(Form::Search, db, args, reply),
    ..Command::DEFAULT
};

const GEOSEARCHSTORE: Command = Command {
    name: "geosearchstore",
    syntax: "destination source <FROMMEMBER member | FROMLONLAT longitude latitude> <BYRADIUS \
        radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI>> [ASC | DESC] \
        [COUNT count [ANY]] [STOREDIST]",
    summary: "Stores the places within a circle or a box.",
    arity: AtLeast(8),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::OVERWRITES), Keys::at(2, Access::READS)],
    run: |db, args, reply| search(Form::SearchStore, db, args, reply),
    ..Command::DEFAULT
};

const GEORADIUS: Command = Command {
    name: "georadius",
    syntax: "key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
        [COUNT count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]",
    summary: "Finds or stores the places near a point.",
    arity: AtLeast(6),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    may_block: |args| args.iter().any(|word| is(word, "store") || is(word, "storedist")),
    growth: Growth::Large,
    keys: &[
        Keys::at(1, Access::READS),
        Keys {
            access: Access::OVERWRITES,
            begin: Begin::Keyword("STORE", 6),
            find: Find::Range { last: 0, step: 1, limit: 0 },
        },
        Keys {
            access: Access::OVERWRITES,
            begin: Begin::Keyword("STOREDIST", 6),
            find: Find::Range { last: 0, step: 1, limit: 0 },
        },
    ],
    find_keys: Some(find_keys),
    run: |db, args, reply| {
        search(Form::Radius { by_member: false, may_store: true }, db, args, reply)
    },
    ..Command::DEFAULT
};

const GEORADIUS_RO: Command = Command {
    name: "georadius_ro",
    syntax: "key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
        [COUNT count [ANY]] [ASC | DESC]",
    summary: "Finds the places near a point.",
    arity: AtLeast(6),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| {
        search(Form::Radius { by_member: false, may_store: false }, db, args, reply)
    },
    ..Command::DEFAULT
};

const GEORADIUSBYMEMBER: Command = Command {
    name: "georadiusbymember",
    syntax: "key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT \
        count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]",
    summary: "Finds or stores the places near another.",
    arity: AtLeast(5),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    may_block: |args| args.iter().any(|word| is(word, "store") || is(word, "storedist")),
    growth: Growth::Large,
    keys: &[
        Keys::at(1, Access::READS),
        Keys {
            access: Access::OVERWRITES,
            begin: Begin::Keyword("STORE", 5),
            find: Find::Range { last: 0, step: 1, limit: 0 },
        },
        Keys {
            access: Access::OVERWRITES,
            begin: Begin::Keyword("STOREDIST", 5),
            find: Find::Range { last: 0, step: 1, limit: 0 },
        },
    ],
    find_keys: Some(find_keys),
    run: |db, args, reply| {
        search(Form::Radius { by_member: true, may_store: true }, db, args, reply)
    },
    ..Command::DEFAULT
};

const GEORADIUSBYMEMBER_RO: Command = Command {
    name: "georadiusbymember_ro",
    syntax: "key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT \
        count [ANY]] [ASC | DESC]",
    summary: "Finds the places near another.",
    arity: AtLeast(5),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| {
        search(Form::Radius { by_member: true, may_store: false }, db, args, reply)
    },
    ..Command::DEFAULT
};

/// Only the last STORE or STOREDIST counts.
fn find_keys(args: Args, visit: &mut dyn FnMut(usize, Access)) {
    visit(1, Access::READS);
    let (mut indexes, mut destination) = (5..args.len() - 1, None);
    while let Some(index) = indexes.next() {
        if is(&args[index], "STORE") || is(&args[index], "STOREDIST") {
            destination = Some(index + 1);
            indexes.next();
        }
    }
    if let Some(index) = destination {
        visit(index, Access::OVERWRITES);
    }
}
