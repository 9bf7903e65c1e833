//! Geospatial indexes: sorted sets whose scores encode coordinates.

mod search;

use crate::prelude::*;
use ostraca_storage::collections::SortedSet;
use ostraca_storage::geo::Point;

pub(super) const GROUP: Group =
    Group { name: "geo", categories: Categories::GEO, files: &[COMMANDS, search::COMMANDS] };

const COMMANDS: &[Command] = &[GEOADD, GEOPOS, GEOHASH, GEODIST];

fn point(longitude: &[u8], latitude: &[u8]) -> Result<Point, CommandError> {
    let (longitude, latitude) = (float(longitude)?, float(latitude)?);
    Some(Point { longitude, latitude })
        .filter(|point| point.is_valid())
        .ok_or_else(|| error!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}"))
}

fn meters_in(unit: &[u8]) -> Result<f64, CommandError> {
    let units = [("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)];
    let named = units.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name.as_bytes()));
    Ok(named.ok_or("ERR unsupported unit provided. please use M, KM, FT, MI")?.1)
}

fn locate(places: Option<&SortedSet>, member: &[u8]) -> Option<Point> {
    places?.score(member).map(Point::from_score)
}

fn write_distance(reply: &mut Reply, distance: f64) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    reply.bulk(format!("{}.{:04}", scaled / 10_000, scaled % 10_000));
}

fn write_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

const GEOADD: Command = Command {
    name: "geoadd",
    syntax: "key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]",
    summary: "Adds or moves places.",
    arity: AtLeast(5),
    flags: &[Write, DenyOom],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: geoadd,
    ..Command::DEFAULT
};

fn geoadd(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut adds, mut moves, mut counts_moves) = (true, true, false);
    let mut rest = args.from(2);
    while let Some(option) = rest.get(0) {
        match *option {
            [b'N' | b'n', b'X' | b'x'] => moves = false,
            [b'X' | b'x', b'X' | b'x'] => adds = false,
            [b'C' | b'c', b'H' | b'h'] => counts_moves = true,
            _ => break,
        }
        rest = rest.from(1);
    }
    if rest.is_empty() || !rest.len().is_multiple_of(3) || !(adds || moves) {
        return Err(CommandError::Syntax);
    }
    let scored = (0..rest.len())
        .step_by(3)
        .map(|at| Ok((&rest[at + 2], point(&rest[at], &rest[at + 1])?.score())));
    let scored: Vec<_> = scored.collect::<Result<_, CommandError>>()?;
    let limits = db.limits();
    let mut places = db.edit_or_create::<SortedSet>(&args[1])?;
    let (mut added, mut moved) = (0, 0);
    for (member, score) in scored {
        match places.score(member) {
            None if adds => added += 1,
            Some(old) if moves && old != score => moved += 1,
            _ => continue,
        }
        places.insert(member, score, &limits);
    }
    if added + moved > 0 {
        places.changed(Event::sorted_set("zadd"));
    }
    reply.count(if counts_moves { added + moved } else { added });
    Ok(())
}

const GEOPOS: Command = Command {
    name: "geopos",
    syntax: "key [member ...]",
    summary: "Reads the coordinates of places.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: geopos,
    ..Command::DEFAULT
};

fn geopos(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let places = db.get(&args[1])?;
    reply.array(args.len() - 2);
    for member in args.from(2).iter() {
        match locate(places, member) {
            Some(point) => write_point(reply, point),
            None => reply.null_array(),
        }
    }
    Ok(())
}

const GEOHASH: Command = Command {
    name: "geohash",
    syntax: "key [member ...]",
    summary: "Reads the standard geohashes of places.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: geohash,
    ..Command::DEFAULT
};

fn geohash(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let places = db.get(&args[1])?;
    reply.array(args.len() - 2);
    for member in args.from(2).iter() {
        reply.bulk_or_null(locate(places, member).map(Point::geohash));
    }
    Ok(())
}

const GEODIST: Command = Command {
    name: "geodist",
    syntax: "key member1 member2 [M | KM | FT | MI]",
    summary: "Measures the distance between two places.",
    arity: AtLeast(4),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: geodist,
    ..Command::DEFAULT
};

fn geodist(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 5 {
        return Err(CommandError::Syntax);
    }
    let unit = args.get(4).map_or(Ok(1.0), meters_in)?;
    let places = db.get(&args[1])?;
    match locate(places, &args[2]).zip(locate(places, &args[3])) {
        Some((from, to)) => write_distance(reply, from.meters_to(to) / unit),
        None => reply.null(),
    }
    Ok(())
}
