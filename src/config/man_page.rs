//! aecast-server(1), made of the same parts as `--help`.

use roff::{Roff, bold, italic, line_break, roman};

use super::help::{DESCRIPTION, EXAMPLES, Flag, PROGRAM, USAGES, groups};

const SIGNALS: &str = "SIGTERM and SIGINT close the ports, deliver what is queued for up to \
    shutdown-timeout, and end the server. A second one ends the wait. SIGHUP is ignored.";

/// The page, in roff.
pub fn man_page() -> String {
    let mut page = Roff::new();
    let source = concat!("aecast ", env!("CARGO_PKG_VERSION"));
    page.control("TH", ["AECAST-SERVER", "1", "\"\"", source]);

    let summary = env!("CARGO_PKG_DESCRIPTION");
    page.control("SH", ["NAME"]);
    page.text([roman(format!("{PROGRAM} - {summary}"))]);

    page.control("SH", ["SYNOPSIS"]);
    add_calls(&mut page, USAGES);

    page.control("SH", ["DESCRIPTION"]);
    for paragraph in DESCRIPTION.split("\n\n") {
        page.text([roman(paragraph)]).control("PP", []);
    }
    page.text([roman(SIGNALS)]);

    page.control("SH", ["OPTIONS"]);
    for group in groups() {
        page.control("SS", [group.heading.as_str()]);
        for Flag { name, value, help } in group.flags {
            page.control("TP", []);
            page.text([bold(format!("--{name}")), roman(" "), italic(value)]);
            page.text([roman(help)]);
        }
    }

    page.control("SH", ["EXAMPLES"]);
    add_calls(&mut page, EXAMPLES);

    page.control("SH", ["SEE ALSO"]);
    page.text([
        bold("aecast-benchmark"),
        roman("(1), and the manual in share/doc/aecast."),
    ]);
    page.render()
}

fn add_calls(page: &mut Roff, calls: &[&str]) {
    for arguments in calls {
        page.text([bold(PROGRAM), roman(format!(" {arguments}")), line_break()]);
    }
}
