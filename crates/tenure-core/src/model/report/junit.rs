//! A report as JUnit XML, for a CI system.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, Event};

use super::{Report, line};
use crate::model::record::Record;
use crate::model::text::printable;

struct Case {
    class: String,
    name: String,
    seconds: Option<f64>,
    /// The element that says why it is no pass, and its message.
    problem: Option<(&'static str, String)>,
}

/// What is unknown, running or missing is an `error`: a CI system would count `skipped` as a pass.
pub fn document(report: &Report) -> io::Result<Vec<u8>> {
    let groups = [
        (&report.failed, Some("failure")),
        (&report.unknown, Some("error")),
        (&report.running, Some("error")),
        (&report.passed, None),
        (&report.retained, None),
    ];
    let mut cases = Vec::new();
    for (records, element) in groups {
        cases.extend(records.iter().map(|record| case(record, element)));
    }
    for gap in &report.gaps {
        let (class, name) = (report.session.to_string(), format!("missing evidence: {gap}"));
        cases.push(Case { class, name, seconds: None, problem: Some(("error", gap.clone())) });
    }
    let count = |element| cases.iter().filter(|case| case.problem.as_ref().is_some_and(|it| it.0 == element)).count();
    let [tests, failures, errors] = [cases.len(), count("failure"), count("error")].map(|count| count.to_string());
    let totals = [("name", report.session.as_str()), ("tests", &tests), ("failures", &failures), ("errors", &errors)];

    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer.create_element("testsuites").with_attributes(totals).write_inner_content(|writer| {
        let suite = writer.create_element("testsuite").with_attributes(totals);
        suite.write_inner_content(|writer| {
            for case in &cases {
                write_case(writer, case)?;
            }
            Ok(())
        })?;
        Ok(())
    })?;
    let mut document = writer.into_inner();
    document.push(b'\n');
    Ok(document)
}

fn case(record: &Record, element: Option<&'static str>) -> Case {
    let name = match &record.name {
        Some(name) => name.to_string(),
        None => line::as_typed(record),
    };
    let mut message = format!("{} {}", record.id, record.outcome);
    if let Some(detail) = record.reason.clone().or(record.exit.map(|exit| exit.to_string())) {
        message += &format!(": {detail}");
    }
    let problem = element.map(|element| (element, message));
    Case { class: record.session.to_string(), name, seconds: record.usage.wall_seconds, problem }
}

fn write_case(writer: &mut Writer<Vec<u8>>, case: &Case) -> io::Result<()> {
    let mut element = writer
        .create_element("testcase")
        .with_attribute(("classname", case.class.as_str()))
        .with_attribute(("name", xml_text(&case.name).as_str()));
    if let Some(seconds) = case.seconds {
        element = element.with_attribute(("time", format!("{seconds:.3}").as_str()));
    }
    match &case.problem {
        None => element.write_empty()?,
        Some((problem, message)) => element.write_inner_content(|writer| {
            writer.create_element(*problem).with_attribute(("message", xml_text(message).as_str())).write_empty()?;
            Ok(())
        })?,
    };
    Ok(())
}

/// XML 1.0 can't hold control characters or these two, not even as references.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
