//! The headline figures as an SVG bar chart.

use std::fmt::Write;

const LEFT: f64 = 170.0;
const SPAN: f64 = 500.0;

/// Each bar is a piece of work, a server, and its cost as a multiple of the floor's.
pub fn draw(bars: &[(&str, &str, f64)]) -> String {
    let scale = SPAN / bars.iter().map(|(.., ratio)| *ratio).fold(1.0, f64::max);
    let (mut body, mut y) = (String::new(), 44);
    for group in bars.chunk_by(|a, b| a.0 == b.0) {
        y += 26;
        _ = writeln!(body, r#"<text x="12" y="{y}" font-weight="bold">{}</text>"#, group[0].0);
        for (_, server, ratio) in group {
            y += 22;
            let (top, width, colour) =
                (y - 13, ratio * scale, if *server == "edgeward" { "#1a7f5a" } else { "#a3adb8" });
            _ = writeln!(body, r#"<text x="{}" y="{y}" text-anchor="end">{server}</text>"#, LEFT - 8.0);
            _ = writeln!(body, r#"<rect x="{LEFT}" y="{top}" width="{width:.1}" height="17" fill="{colour}"/>"#);
            _ = writeln!(body, r#"<text x="{:.1}" y="{y}">{ratio:.2}</text>"#, LEFT + width.max(scale) + 6.0);
        }
    }
    let (height, floor) = (y + 20, LEFT + scale);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">CPU time a decision, service plus Redis (less is better)</text>
<text x="12" y="43" fill="#555">As a multiple of a tonic server that does nothing, which the dashed line marks</text>
{body}<path d="M{floor:.1} 76V{y}" stroke="#333" stroke-dasharray="3 3"/>
</svg>
"##
    )
}
