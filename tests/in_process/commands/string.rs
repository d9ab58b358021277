use crate::tests::conversation::converse;

#[test]
fn counters_start_at_zero_and_refuse_text() {
    converse(
        r#"
        INCRBY n 5 => 5
        GET n => "5"
        SET n "five and a half" => OK
        INCRBY n 1 => -ERR value is not an integer or out of range
        GET missing => nil
        "#,
    );
}
