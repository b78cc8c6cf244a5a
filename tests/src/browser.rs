//! Runs a script against a file in Chromium.

use std::sync::Mutex;

use serde_json::Value;

use crate::Scratch;

/// What a user does and sees on the page of `export -o FILE.html`.
const HELPERS: &str = r#"
    const page = frames[0], $ = id => page.document.getElementById(id);
    const fire = (id, type, x, y, more) => {
        const box = $(id).getBoundingClientRect();
        $(id).dispatchEvent(new page.PointerEvent(type, { bubbles: true, clientX: box.left + x, clientY: box.top + y, ...more }));
    };
    const drag = (from, to) => {
        const x = share => 48 + share * ($('timeline').clientWidth - 48);
        fire('timeline', 'pointerdown', x(from), 20);
        fire('timeline', 'pointerup', x(to), 20);
    };
    const set = (id, value, type) => { $(id).value = value; $(id).dispatchEvent(new page.Event(type)); };
    const pick = (id, text) => set(id, [...$(id).options].find(option => option.text.startsWith(text)).value, 'change');
    const table = id => [...$(id).tBodies[0].rows].map(row => [...row.cells].map(cell => cell.textContent));
    const rows = () => table('functions').map(row => [...row.slice(0, 3), ...row.slice(-2)]);
    const press = (id, key, more) => $(id).dispatchEvent(new page.KeyboardEvent('keydown', { key, ...more }));
    const click = (id, text) => [...$(id).querySelectorAll('button')].find(it => it.textContent.startsWith(text)).click();
    const top = () => rows()[0][3].split(' ')[0];
    const tip = (id, x, y) => (fire(id, 'pointermove', x, y), $('tip').textContent);
"#;

/// In a guest, two browsers at once outlast a test's patience.
static BROWSER: Mutex<()> = Mutex::new(());

impl Scratch {
    /// The document after `wrapper` has run. It has no network.
    pub fn browse(&self, wrapper: &str) -> String {
        self.write("wrapper.html", wrapper);
        // A poisoned lock is held all the same.
        let _turn = BROWSER.lock();
        // Tests run as root, where Chromium has no sandbox.
        self.sh(
        "chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
         --disable-background-networking --disable-component-update --host-resolver-rules='MAP * ~NOTFOUND' \
         --user-data-dir=browser --allow-file-access-from-files --dump-dom file://$PWD/wrapper.html",
    )
    }

    /// What `script` returns for the page in `file`.
    #[track_caller]
    pub fn explore_page(&self, file: &str, script: &str) -> Value {
        let wrapper = format!(
            r#"<iframe src="{file}" width="1400" height="800"></iframe><script>onload = () => {{
            let result;
            try {{ {HELPERS} result = (() => {{ {script} }})(); }} catch (error) {{ result = {{ error: error.stack }}; }}
            document.body.textContent = '@' + JSON.stringify(result).replace(/[<>&@]/g, c => '\\u00' + c.charCodeAt(0).toString(16)) + '@';
        }}</script>"#
        );
        let document = self.browse(&wrapper);
        let result: Value =
            serde_json::from_str(document.split('@').nth(1).expect(&document)).expect(&document);
        assert!(result["error"].is_null(), "{result}");
        result
    }
}
