//! Rules, checks, passwords and the ACL file. Expected texts are Redis 8.8's.

use std::fs;
use std::sync::Arc;

use ostraca_acl::*;

const NAMES: [&str; 7] = ["get", "set", "select", "auth", "config", "config|get", "config|set"];

fn id(name: &str) -> usize {
    NAMES.iter().position(|&known| known == name).unwrap()
}

fn users() -> Users {
    let command = |name: &str| CommandInfo {
        name: name.into(),
        categories: if name.ends_with("get") { Categories::READ } else { Categories::empty() },
        parent: name.split_once('|').map(|(parent, _)| id(parent)),
        no_auth: name == "auth",
    };
    Users::new(Arc::new(Catalogue::new(NAMES.map(command).into())), false)
}

fn user(rules: &str) -> Result<Arc<User>, ChangeError> {
    let mut users = users();
    users.set(b"u", &rules.split(' ').collect::<Vec<_>>())?;
    Ok(users.get(b"u").unwrap().clone())
}

fn request(command: &str) -> Request<'static> {
    Request { command: id(command), ..Request::default() }
}

#[test]
fn rules_are_described_in_their_shortest_form() {
    for (rules, expected) in [
        ("+SELECT|A +@READ -@read +@read", "resetchannels -@all +select|a +@read"),
        ("+config|get -config +config|set", "resetchannels -@all -config +config|set"),
        ("+get +@all -set &a &a", "resetchannels &a +@all -set"),
        ("allkeys resetkeys ~a %R~b %w~b %r~c &*", "~a ~b %R~c &* -@all"),
        ("( +get ~a) (&*)", "resetchannels -@all (~a resetchannels -@all +get) (&* -@all)"),
        ("on >a (+get) ~a reset", "resetchannels -@all"),
    ] {
        let described = String::from_utf8(user(rules).unwrap().describe()).unwrap();
        assert_eq!(described, format!("user u off sanitize-payload {expected}"));
    }
}

#[test]
fn bad_rules_are_refused() {
    for (rules, ending) in [
        ("+get|", "'+get|': Syntax error"),
        ("%RR~a", "Syntax error"),
        ("~a\nb", "'~a b': Syntax error"),
        ("+select|0\nuser", "Syntax error"),
        ("(on)", "Syntax error"),
        ("+config|foo", "Unknown command or category name in ACL"),
        ("-select|0", "Unknown command or category name in ACL"),
        ("+config|get|x", "Allowing first-arg of a subcommand is not supported"),
        ("~* ~a", "Try 'resetkeys' to start with an empty list of patterns"),
        ("<x", "does not exist"),
        ("#ab", "lowercase hexadecimal characters"),
        ("(+get ~a", "starting at '(+get'."),
    ] {
        let error = user(rules).err().unwrap().to_string();
        assert!(error.ends_with(ending), "{error}");
    }
}

#[test]
fn commands_are_allowed_by_name_category_and_first_argument() {
    let limited = user("+@read -get +select|0").unwrap();
    let allowed = NAMES.into_iter().filter(|name| limited.check(&request(name)).is_ok());
    assert_eq!(allowed.collect::<Vec<_>>(), ["auth", "config|get"]);
    let select = |db: &'static [u8]| Request { first_argument: Some(db), ..request("select") };
    assert_eq!(limited.check(&select(b"0")), Ok(()));
    assert_eq!(limited.check(&select(b"1")), Err(Denial::Command));
    assert!(user("+select|0 -select").unwrap().check(&select(b"0")).is_err());
    assert!(users().default_user().is_unrestricted());
    assert!(!user("~* &* +@all -config|set").unwrap().is_unrestricted());
}

#[test]
fn one_selector_must_allow_the_whole_request() {
    let user = user("+set %R~a* &x* (+set ~b) (+get %R~*)").unwrap();
    let check = |keys| user.check(&Request { keys, ..request("set") });
    assert_eq!(check(&[(b"a1", Access::READ)]), Ok(()));
    assert_eq!(check(&[(b"a1", Access::WRITE)]), Err(Denial::Key(0)));
    assert_eq!(check(&[(b"b", Access::WRITE)]), Ok(()));
    assert_eq!(check(&[(b"b", Access::WRITE), (b"a1", Access::READ)]), Err(Denial::Key(1)));
    assert!(user.may_read_any_key(&request("get")) && !user.may_read_any_key(&request("set")));

    let channels = &[Channel::Name(b"xy"), Channel::Pattern(b"x*"), Channel::Pattern(b"xy*")];
    let request = Request { channels, ..request("set") };
    let denial = user.check(&request).unwrap_err();
    assert_eq!(denial.object(&request, users().catalogue()), b"xy*");
    assert_eq!(denial.message(b"u", b"xy*"), "No permissions to access a channel");
}

#[test]
fn logging_in_takes_an_enabled_user_and_a_password() {
    let mut users = users();
    users.require_password(Some(b"a"));
    assert!(users.set(DEFAULT_USER, &["nopass", "bad"]).is_err());
    assert!(users.default_user().password_hashes()[0].starts_with("ca978112ca1bbdca"));
    assert!(users.authenticate(DEFAULT_USER, b"a").is_some());
    assert!(users.authenticate(DEFAULT_USER, b"b").is_none());
    users.set(DEFAULT_USER, &["off"]).unwrap();
    assert!(users.authenticate(DEFAULT_USER, b"a").is_none());
    assert_eq!(users.remove(&["default"]), Err(ChangeError::DefaultUser));
}

#[test]
fn a_file_is_loaded_and_saved_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("users.acl");
    fs::write(&path, "\u{feff}# ours\r\n\r\n user u  on >a ~k* (+get ~b)\r\n").unwrap();
    let mut loaded = users().load(&path, None).unwrap();
    loaded.save(&path).unwrap();
    loaded.set(b"odd", &["(~a) +get)"]).unwrap();
    assert!(loaded.save(&path).is_err());
    let reloaded = users().load(&path, None).unwrap();
    let expected = user("on >a ~k* (+get ~b)").unwrap().describe();
    assert_eq!(reloaded.get(b"u").unwrap().describe(), expected);

    fs::write(&path, "user a on\nuser b <secret\nuser a off\n").unwrap();
    let error = users().load(&path, None).err().unwrap().to_string();
    assert!(error.contains("users.acl:2: The password") && !error.contains("secret"), "{error}");
    assert!(error.contains("Duplicate user 'a' found on line 3"), "{error}");
}

fn rules_of(user: &User) -> String {
    String::from_utf8(user.root().commands()).unwrap()
}

#[test]
fn rules_about_commands_of_other_servers_are_kept_and_typos_are_refused() {
    let rules = "+@all -restore-asking -module|load +delifeq -@search +ft.search +stralgo|lcs";
    let user_with_rules = user(&format!("~* &* {rules}")).unwrap();
    assert_eq!(rules_of(&user_with_rules), rules);
    assert!(user_with_rules.is_unrestricted());
    assert_eq!(rules_of(&user("-module|load +module").unwrap()), "-@all +module");
    assert!(user("+@search +ft.search +vadd").unwrap().check(&request("get")).is_err());
    for typo in ["-restore-askin", "-module|lod", "+module|lod", "+ft.serch", "-@serch"] {
        let error =
            ChangeError::Rule { rule: typo.into(), position: 1, error: RuleError::UnknownName };
        assert_eq!(user(typo).err(), Some(error));
    }
}

#[test]
fn a_limit_to_some_databases_is_refused_and_not_dropped() {
    let plain = user("+get (+set)").unwrap().describe();
    assert_eq!(user("ALLDBS +get (alldbs +set)").unwrap().describe(), plain);
    for rule in ["db=0,1", "DB=1", "resetdbs", "(db=1 +get)"] {
        let error =
            ChangeError::Rule { rule: rule.into(), position: 1, error: RuleError::DatabaseLimit };
        assert_eq!(user(rule).err(), Some(error));
    }
}

#[test]
fn restricted_users_are_counted_through_changes() {
    let mut users = users();
    let mut after = |name: &str, rules: &[&str]| {
        match rules {
            [] => drop(users.remove(&[name, name]).unwrap()),
            _ => drop(users.set(name.as_bytes(), rules)),
        }
        users.has_restricted()
    };
    assert!(!after("a", &["~*", "&*", "+@all"]));
    assert!(!after("a", &["-get", "typo"]));
    assert!(after("a", &["-get"]) && after("a", &["-set"]) && after("b", &["on"]));
    assert!(after("a", &["+@all"]));
    assert!(!after("b", &[]));
}

#[test]
fn passwords_are_listed_oldest_first() {
    let hashes = |rules| user(rules).unwrap().password_hashes();
    let expected = [">a", ">c", ">d", ">b"].map(hashes).concat();
    assert_eq!(hashes(">a >b >c >a <b >d >b"), expected);
}

#[test]
fn an_error_in_a_file_names_its_cause_and_no_password() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("users.acl");
    for (line, cause) in [
        ("user a on (+get ~a) hush +get", ":1: Syntax error (rule 3 of this user)"),
        ("user\u{a0}a on >hush", "a no-break space"),
        ("\x1b[32muser a on >hush", "a control character"),
        ("u\0s\0e\0r\0 \0a\0", "save it as UTF-8"),
        ("user a on >hush # the web servers", "A comment needs a line of its own"),
        ("user a on \">hush\"", "cannot be quoted"),
    ] {
        fs::write(&path, line).unwrap();
        let error = users().load(&path, None).err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
}
