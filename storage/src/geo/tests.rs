use super::*;
use crate::Random;
use crate::collections::{Limits, SortedSet};

#[test]
fn palermo_and_catania_are_where_redis_puts_them() {
    let score = Point { longitude: 13.361389, latitude: 38.115556 }.score();
    assert_eq!(score, 3479099956230698.0);
    let palermo = Point::from_score(score);
    assert_eq!(palermo, Point { longitude: 13.361389338970184, latitude: 38.1155563954963 });
    assert_eq!(&palermo.geohash(), b"sqc8b49rny0");
    let catania = Point::from_score(Point { longitude: 15.087269, latitude: 37.502669 }.score());
    assert_eq!(format!("{:.4}", palermo.meters_to(catania)), "166274.1516");
}

#[test]
fn a_search_finds_what_measuring_every_member_does() {
    let mut random = Random::with_seed(1);
    let mut found_in_all = 0;
    for _ in 0..150 {
        let centre = Point {
            longitude: random.f64() * 360.0 - 180.0,
            latitude: random.f64() * 140.0 - 70.0,
        };
        let degrees = 10f64.powf(random.f64() * 5.0 - 4.0);
        let mut offset = || (random.f64() * 2.0 - 1.0) * degrees;
        let mut set = SortedSet::default();
        for member in 0..50 {
            let longitude = (centre.longitude + offset() + 540.0) % 360.0 - 180.0;
            let point = Point { longitude, latitude: centre.latitude + offset() };
            set.insert(&[member], point.score(), &Limits::default());
        }
        let (width, height) = (offset().abs() * 200.0, offset().abs() * 200.0);
        for shape in [Shape::Circle { radius: width / 2.0 }, Shape::Box { width, height }] {
            let area = Area { centre, shape, unit: 1000.0 };
            let inside = set.iter().filter(|m| area.distance(Point::from_score(m.1)).is_some());
            let found = area.search(&set).count();
            assert_eq!(found, inside.count(), "{area:?}");
            found_in_all += found;
        }
    }
    assert!(found_in_all > 1000);
}
