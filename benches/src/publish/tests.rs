use super::*;
use crate::report::Metric::{Cost, Gain};
use crate::results::example;
use crate::suites::{getset, memory};

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A copy of the project's documents, with no results.
fn documents() -> TempDir {
    let root = TempDir::new().unwrap();
    for path in [RECORD, PAGE, README] {
        fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        fs::copy(project().join(path), root.path().join(path)).unwrap();
    }
    write(root.path(), &Record::default()).unwrap();
    root
}

fn machine(name: &str) -> Setup {
    Setup { machine: name.into(), programs: "Redis 1.2".into() }
}

fn suite_run(started: &str, is_complete: bool, row: Measured) -> SuiteRun {
    let command = vec!["suite".into(), "two words".into()];
    SuiteRun { started: started.into(), command, is_complete, rows: vec![row] }
}

fn speed() -> Measured {
    let servers: [(_, &[f64]); 2] = [("ostraca", &[30., 20., 40.]), ("redis", &[10., 10., 10.])];
    example(getset::PIPELINE_16, &[Gain("Speed"), Gain("Per CPU")], &servers)
}

fn bytes() -> Measured {
    let servers: [(_, &[f64]); 2] = [("ostraca", &[90.]), ("valkey", &[60.])];
    example(&memory::headline_rows()[0], &[Cost("Bytes")], &servers)
}

#[track_caller]
fn assert_has(root: &Path, path: &str, text: &str) {
    let contents = read(root, path).unwrap();
    assert!(contents.contains(text), "no {text:?} in {contents}");
}

#[test]
fn the_documents_show_the_stored_results() {
    for (path, contents) in render(project(), &load(project()).unwrap()).unwrap() {
        assert!(read(project(), path).unwrap() == contents, "{path} is stale: run --rewrite");
    }
}

#[test]
fn the_readme_the_page_and_the_chart_show_one_run() {
    let folder = documents();
    let root = folder.path();
    let mut record = starting_record(root, machine("an abacus"), true).unwrap();
    record.insert(Suite::Matrix, suite_run("Monday", true, speed()));
    write(root, &record).unwrap();
    assert_has(root, README, "| 32 B, pipeline 16 | 3.00 (2.00–4.00) | 3.00 (2.00–4.00) |  |");
    assert_has(root, README, "| Memory for a small string | not measured |");
    assert_has(root, PAGE, "| 32 B, pipeline 16 | 30.0 (20.0–40.0) **3.00×** | 10.0 |");
    assert_has(root, PAGE, "-- suite \"two words\"\n");
    assert_has(root, PAGE, "The run of Monday gave every figure.");
    assert_has(root, PAGE, "No peer has a better median");
    assert_has(root, CHART, ">3.00×<");
    assert_eq!(read(root, PAGE).unwrap().matches("an abacus").count(), 1);
    for path in [README, PAGE, CHART] {
        assert!(!read(root, path).unwrap().contains("yet to be generated"), "{path}");
    }
}

#[test]
fn chosen_suites_keep_the_other_results_of_the_same_machine() {
    let folder = documents();
    let root = folder.path();
    let mut record = starting_record(root, machine("an abacus"), true).unwrap();
    record.insert(Suite::Matrix, suite_run("Monday", true, speed()));
    write(root, &record).unwrap();

    assert!(starting_record(root, machine("a slide rule"), false).is_err());
    assert!(starting_record(root, machine("a slide rule"), true).unwrap().suites.is_empty());
    let mut record = starting_record(root, machine("an abacus"), false).unwrap();
    record.insert(Suite::Matrix, suite_run("Tuesday", false, bytes()));
    record.insert(Suite::Memory, suite_run("Tuesday", false, bytes()));
    write(root, &record).unwrap();
    assert_has(root, README, "3.00 (2.00–4.00)");
    assert_has(root, README, "| Memory for a small string | 1.50 |");
    assert_has(root, PAGE, "Monday gave `matrix`.\n- The run of Tuesday gave `memory`.");
    assert_has(root, PAGE, "The suite did not finish");
    assert_has(root, PAGE, "| Bytes | valkey | 60.0 | 90.0 |");
}

#[test]
fn only_the_text_between_sound_markers_is_replaced() {
    let (start, end) = ("<!-- generated: a -->", "<!-- end of generated -->");
    let replace = |page: String| sections::replace(&page, &[("a".into(), "new\n".into())]);
    let replaced = replace(format!("x\n{start}old{end}\ny{end}")).unwrap();
    assert_eq!(replaced, format!("x\n{start}\n\nnew\n\n{end}\ny{end}"));
    assert!(replace("no marker".into()).is_err());
    assert!(replace(format!("{start}{end}{start}{end}")).is_err());
    assert!(replace(format!("{start} prose <!-- generated: b -->{end}")).is_err());
}

#[test]
fn a_suite_that_dies_or_hangs_keeps_the_rows_that_it_finished() {
    for (ending, seconds, succeeds) in
        [("true", 60, true), ("kill -KILL $$", 60, false), ("sleep 600; true", 2, false)]
    {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("echo \"$0\" >\"$2\"; {ending}")]);
        command.arg(serde_json::to_string(&speed()).unwrap());
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let (is_complete, rows) = run_suite(command, deadline).unwrap();
        assert_eq!((is_complete, rows.len()), (succeeds, 1), "{ending}");
    }
}
