//! The page of `export -o FILE.html`, in Chromium.

use perfns_tests::{Cgroup, Run, Scratch};
use serde_json::json;

use crate::outputs_export::record_hostile_names;
use crate::outputs_report::record_two_containers;
use crate::waits::record_waits;

#[test]
fn ranges_pickers_search_zoom_and_comparison_redraw_the_page() {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    record_two_containers(&scratch, &cgroup, "-g -e cpu-clock,page-faults")
        .read("export -o out.html");
    let script = r#"
        const shares = [...Array(200).keys()].map(step => step / 200);
        const alone = (own, other) => shares.filter(share => {
            const text = tip('timeline', 48 + share * ($('timeline').clientWidth - 48), 20);
            return text.includes(own) && !text.includes(other);
        });
        const [first, second] = [alone('aaaa', 'bbbb'), alone('bbbb', 'aaaa')].map(all => [all[0], all.at(-1)]);
        const seen = { all: top() };
        drag(...first);
        seen.first = [top(), tip('flames', 5, 27).split('\n')[0]];
        $('reset').click();
        pick('container', 'aaaa');
        seen.picked = top();
        pick('container', 'All');
        set('search', 'MIDDLE_inner', 'input');
        seen.found = [rows().length, top(), Math.abs(parseFloat($('matches').textContent) - 25) < 15];
        $('reset').click();
        const places = shares.slice(1).map(share => share * $('flames').clientWidth);
        const ofFirst = () => places.filter(x => tip('flames', x, 27).startsWith('aaaaaaaaaaaa'));
        const before = ofFirst();
        fire('flames', 'click', before[1], 27);
        seen.fillsTheRow = [before, ofFirst()].map(found => found.length == places.length);
        $('reset').click();
        $('compare').click();
        drag(...first);
        drag(...second);
        seen.compared = rows().slice(0, 2).map(row => row[2][0] + row[3].split(' ')[0]).sort();
        $('reset').click();
        pick('event', 'page-faults');
        seen.faults = $('range').textContent.endsWith('a second');
        return seen;"#;
    let expected = json!({
        "all": "hot_other",
        "first": ["hot_inner", "aaaaaaaaaaaa"],
        "picked": "hot_inner",
        "found": [1, "middle_inner", true],
        "fillsTheRow": [false, true],
        "compared": ["+hot_other", "-hot_inner"],
        "faults": true,
    });
    assert_eq!(scratch.explore_page("out.html", script), expected);
}

#[test]
fn names_stay_text() {
    let scratch = Scratch::new();
    record_hostile_names(&scratch).read("export -o out.html");
    let script = "set('search', '<script>', 'input');
        return [rows().some(row => row[3].includes('</title><script>window.hacked=1<')), 'hacked' in page]";
    assert_eq!(scratch.explore_page("out.html", script), json!([true, false]));
}

#[test]
fn waits_count_for_the_function_that_waited_and_a_page_with_no_samples_says_so() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    record_waits(&scratch, "--off-cpu", "./app 100; sleep 0.3");
    let recording = scratch.recording();
    recording.read("export -o out.html");
    let script = "pick('event', 'wall clock'); $('idle').click();
        return [$('range').textContent.endsWith('threads'), rows().some(row => row[3].startsWith('hot_inner')), rows().some(row => row[3] == 'sleep, unnamed code')]";
    assert_eq!(scratch.explore_page("out.html", script), json!([true, true, true]));
    recording.read("export -o out.html --comm none");
    assert_eq!(
        scratch.explore_page("out.html", "return $('warnings').textContent"),
        "There are no samples."
    );
}

#[test]
fn the_address_holds_the_view_and_the_keyboard_reaches_it() {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    record_two_containers(&scratch, &cgroup, "-g -e cpu-clock:u").read("export -o out.html");
    let seen = "[$('range').textContent, $('container').value, $('zoomed').textContent, table('callers')[0][2], rows()]";
    let script = format!(
"press('timeline', 'Home'); press('timeline', 'End', {{ shiftKey: true }}); press('timeline', 'Enter');
pick('container', 'bbbb');
['ArrowDown', 'ArrowDown', 'Enter'].forEach(key => press('flames', key));
click('functions', 'Total'); click('functions', 'hot_other');
const before = page.location.hash;
drag(0.5, 0.5);
return {{ address: before, isKept: before == page.location.hash, seen: {seen} }};"
);
    let first = scratch.explore_page("out.html", &script);
    let address = first["address"].as_str().unwrap();
    assert!(
        first["isKept"] == true && address.contains("from=20") && address.contains("sort=Total"),
        "{first}"
    );
    assert_eq!([&first["seen"][2], &first["seen"][3]], ["zoomed to t:other", "middle_other app"]);
    assert_eq!(
        scratch.explore_page(&format!("out.html{address}"), &format!("return {seen}")),
        first["seen"]
    );
}

#[test]
fn a_function_that_has_gone_can_be_looked_at_with_its_lines() {
    let scratch = Scratch::new();
    let source = "import sys\ndef old():\n    pass\n    sum(range(20_000_000))\ndef new():\n    sum(range(20_000_000))\nglobals()[sys.argv[1]]()\n";
    scratch.write("job.py", source);
    scratch.record("-g", "exec /usr/bin/python3 -S job.py old").read("export -o out.html");
    let script = "click('functions', 'old'); return [table('lines')[0][2], table('threads')[0][1]]";
    assert_eq!(scratch.explore_page("out.html", script), json!(["job.py:4", "python3"]));

    scratch.record("-g", "exec /usr/bin/python3 -S job.py new");
    scratch.perfns("diff -o changes.html").succeed();
    let script = "click('functions', 'old');
const isDrawn = [...Array(40).keys()].some(row => [0.1, 0.9].some(x => tip('flames', x * $('flames').clientWidth, 18 * row + 9).startsWith('old')));
return [isDrawn, rows().some(row => row[3].startsWith('old')), table('callers')[0][3].split(' ')[0]]";
    assert_eq!(scratch.explore_page("changes.html", script), json!([true, true, "<module>"]));
}
