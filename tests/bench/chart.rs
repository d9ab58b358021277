//! The chart draws each of Ruvio's leads as a bar, from the level of the better of its peers.

const ROW_HEIGHT: usize = 22;
const LEVEL_X: f64 = 330.0;
/// The scale is logarithmic, so that twice as fast is as far from level as half as fast.
const WIDTH_OF_DOUBLING: f64 = 110.0;

pub fn svg(leads: &[(&str, f64)]) -> String {
    let height = (leads.len() + 2) * ROW_HEIGHT;
    let mut body = String::new();
    for (index, (name, lead)) in leads.iter().enumerate() {
        let y = (index + 2) * ROW_HEIGHT;
        let end = WIDTH_OF_DOUBLING * lead.log2();
        let x = LEVEL_X + end.min(0.0);
        let width = end.abs();
        let top = y - 13;
        let colour = if *lead < 1.0 { "#c0504d" } else { "#3b7ea1" };
        let label_x = x + width + 6.0;
        body += &format!(
            r#"<text x="10" y="{y}">{name}</text>
<rect x="{x:.0}" y="{top}" width="{width:.0}" height="16" fill="{colour}"/>
<text x="{label_x:.0}" y="{y}">{lead:.2}×</text>
"#
        );
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="18" font-weight="bold">Ruvio's lead over the better of Redis and Valkey, on a logarithmic scale</text>
{body}<path d="M{LEVEL_X} 26V{height}" stroke="black"/>
</svg>
"#
    )
}
