//! This test covers the geospatial commands.

use crate::tests::conversation::converse;

#[test]
fn places_are_added_measured_and_searched() {
    converse(
        r#"
        GEOADD map 0 0 origin 1 0 east 0 2 north 179.9 0 far -179.9 0 across => 5
        GEOADD map NX 5 5 origin => 0 (not logged)
        GEOADD map 0 86 pole => -ERR invalid longitude,latitude pair 0.000000,86.000000
        GEOHASH map origin nobody => ["s0000000000", nil]
        GEODIST map origin east km => "111.226...
        GEOSEARCH map FROMMEMBER origin BYRADIUS 300 km DESC => ["north", "east", "origin"]
        GEOSEARCH map FROMLONLAT 0 0 BYBOX 300 300 km ASC => ["origin", "east"]
        GEOSEARCH map FROMMEMBER far BYRADIUS 30 km ASC => ["far", "across"]
        GEOSEARCH map FROMLONLAT 0 0 BYRADIUS inf m COUNT 1 => ["origin"]
        GEOSEARCHSTORE near map FROMMEMBER east BYRADIUS 120 km STOREDIST => 2
        ZRANGE near 0 -1 => ["east", "origin"]
        GEORADIUS map 90 0 1 km STORE near => 0
        EXISTS near => 0
        COMMAND GETKEYS GEORADIUS map 90 0 1 km STORE near => ["map", "near"]
        COMMAND GETKEYS GEORADIUSBYMEMBER map store 1 km => ["map"]
        "#,
    );
}
