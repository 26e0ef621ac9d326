"""Files and markup are read as a person sees them, and what is left out is named."""

import json
import sys
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from conftest import ROOT

import selfsum
from selfsum import SelfsumError
from selfsum.cli.main import main
from selfsum.data.corpus import load_corpus
from selfsum.data.files import FileSettings, read_rows
from selfsum.data.markup import shown
from selfsum.data.output import write_rows
from selfsum.data.reading import column
from selfsum.data.sources import SourceSettings, name_rows, save_rows
from selfsum.runs.folder import read_settings

INPUTS, PUBLIC = ROOT / "tests/inputs", ROOT.parent / "shared/faults/public"
POOL = "Pool to reopen\n\nCouncillors "
HTML, SHOWN = "<p>Work starts in <s>March</s> May.</p><p>Fish &amp; chips.</p>", "Work starts in May.\n\nFish & chips."


def documents(source, **settings):
    return column(source, "document", FileSettings(**settings))


def word_file(path, body, notes="", numbering=""):
    space = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:m="math"'
    with ZipFile(path, "w") as archive:
        archive.writestr("word/document.xml", f"<w:document {space}><w:body>{body}</w:body></w:document>")
        archive.writestr("word/footnotes.xml", f"<w:footnotes {space}>{notes}</w:footnotes>")
        archive.writestr("word/numbering.xml", f"<w:numbering {space}>{numbering}</w:numbering>")
    return path


def run(text, style=""):
    return f"<w:r><w:rPr>{style}</w:rPr><w:t>{text}</w:t></w:r>"


def pdf_file(path, pages, trailer=""):
    "Each page is a list of lines with their heights. The character `~` stands for the ligature fi."
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding<</Differences[126/fi]>>>>"
    kids = " ".join(f"{3 + 2 * i} 0 R" for i in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"]
    for lines in pages:
        content = "".join(f"BT /F 11 Tf 72 {height} Td ({text}) Tj ET\n" for height, text in lines)
        page = f"/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F {font}>>>>/Contents {len(objects) + 2} 0 R"
        objects += [f"<</Type/Page{page}>>", f"<</Length {len(content)}>>stream\n{content}\nendstream"]
    body = "".join(f"{i} 0 obj\n{text}\nendobj\n" for i, text in enumerate(objects, 1))
    path.write_text(f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF")
    return path


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("tracked.docx", ["The board did not approve the merger. The fee is $6 million a year."]),
        ("table-equal-cells.docx", ["Site\t2022\t2023\t2024\n\nLeeds\t0\t0\t7\n\nYork\tYes\tNo\tYes"]),
        (
            "html-cell.csv",
            [
                f"{POOL}backed a £4.2m plan to restore the pool.\n\nWork starts in May & ends in 2026.\n\n"
                "The mayor’s office said it was delighted."
            ],
        ),
        (
            "notes.md",
            [
                f"{POOL}unanimously backed a £4.2m plan to restore the outdoor pool. Work starts in May.\n\n"
                "Item\tCost\n\nTiles\t£1m\n\nmake report"
            ],
        ),
        ("hidden-sheet.xlsx", ["Current story."]),
        ("two-sheets.xlsx", ["Jan story.", "Feb story."]),
        ("excel-cr.xlsx", ["Line one.\nLine two.\nLine three."]),
        ("header-word-in-data.csv", ["First story.", "Second story.", "Third story."]),
        (
            "powershell-utf16.csv",
            ["The café’s owner paid £40 – “a bargain”. It opens in May.", "Line one.\nLine two, with a comma."],
        ),
        ("wrapped1.json", ["One story.", "Two story."]),
    ],
)
def test_a_file_gives_the_text_that_a_person_sees(name, texts):
    assert documents(INPUTS / name) == texts


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public files in ../shared/faults")
@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("pandoc-track_changes_move.docx", "moved"),
        ("pandoc-sdt_elements.docx", "Body"),
        ("pandoc-image_with_textbox_caption.docx", "Mengen"),
        ("no-edit-aes.pdf", "misfits"),
    ],
)
def test_moved_boxed_and_protected_text_is_read_once(name, word):
    assert documents(PUBLIC / name)[0].count(word) == 1


def test_word_notes_fields_lists_and_hidden_text(tmp_path, capsys):
    paragraphs = [
        run("Rain fell.") + '<w:r><w:footnoteReference w:id="2"/></w:r>' + run(" It was &lt;b&gt; **cold**."),
        run("Due in ") + run("March ", "<w:vanish/>") + f'<w:fldSimple w:instr="DATE">{run("May")}</w:fldSimple>',
        '<w:pPr><w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr></w:pPr>' + run("Buy tiles"),
        run("10") + run("6", '<w:vertAlign w:val="superscript"/>') + '<w:r><w:br w:type="page"/></w:r>' + run("End"),
        "<m:oMath/>" + run("Old", "<w:dstrike/>"),
    ]
    note = f'<w:footnote w:id="2"><w:p>{run("In Orm.")}</w:p></w:footnote>'
    file = word_file(tmp_path / "a.docx", "".join(f"<w:p>{runs}</w:p>" for runs in paragraphs), note)
    assert documents(file) == ["Rain fell. It was <b> **cold**.\n\nDue in May\n\nBuy tiles\n\n10⁶\nEnd\n\n1. In Orm."]
    assert "equations (1): a.docx" in capsys.readouterr().err


def test_word_keeps_spaces_and_ruby_and_names_its_numbers(tmp_path, capsys):
    paragraphs = [
        run("\u3000Rain fell.  Fee:") + "<w:r><w:tab/></w:r>" + run("5\xa0m ") + "<w:r><w:br/></w:r>" + run("End "),
        run("In ") + run("March", '<w:strike w:val="0"/><w:vanish/>') + run(" May", '<w:vanish w:val="false"/>'),
        f"<w:r><w:ruby><w:rt>{run('kan')}</w:rt><w:rubyBase>{run('漢')}</w:rubyBase></w:ruby></w:r>",
        '<w:pPr><w:numPr><w:ilvl w:val="1"/><w:numId w:val="1"/></w:numPr></w:pPr>' + run("Buy tiles"),
    ]
    numbering = '<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="1"/></w:abstractNum>'
    numbering += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    file = word_file(tmp_path / "a.docx", "".join(f"<w:p>{runs}</w:p>" for runs in paragraphs), "", numbering)
    assert documents(file) == ["Rain fell.  Fee:\t5\xa0m \nEnd\n\nIn May\n\n漢\n\nBuy tiles"]
    assert "numbers of lists and headings (1): a.docx" in capsys.readouterr().err


def test_double_spacing_does_not_cut_a_sentence(tmp_path):
    lines = ["Ruling", "The court heard on Monday that the board had never asked", "Kofi about it.", "He left."]
    (text,) = documents(pdf_file(tmp_path / "a.pdf", [[(600 - 28 * i, line) for i, line in enumerate(lines)]]))
    assert text == "{}\n\n{}\n{}\n\n{}".format(*lines)


def test_a_hyphen_at_the_end_of_a_line_stays_only_if_it_belongs_to_the_word(tmp_path):
    (text,) = documents(INPUTS / "hyphenated.pdf")
    assert {"Kellingford", "interrupt", "compensation", "well-known"} <= set(text.split())
    lines = ["A long-", "term plan for COVID-", "19 in Baden-", "Baden, an e-mail, an e-", "mail and a house-", "hold."]
    (text,) = documents(pdf_file(tmp_path / "a.pdf", [[(700 - 14 * i, line) for i, line in enumerate(lines)]]))
    assert (
        " ".join(text.split()) == "A long-term plan for COVID-19 in Baden-Baden, an e-mail, an e-mail and a household."
    )


def test_running_titles_and_page_numbers_do_not_join_sentences(tmp_path, capsys):
    bodies = [[(700, "Results"), (670, "Ko~ said that the board did not ap-")], [(700, "prove it.")], []]
    pages = [[(800, f"Report 2031, sheet {i + 7}"), *body, (40, f"- {i + 1} -")] for i, body in enumerate(bodies)]
    assert documents(pdf_file(tmp_path / "a.pdf", pages)) == [
        "Results\n\nKofi said that the board did not approve\nit."
    ]
    said = capsys.readouterr().err
    assert "running titles and page numbers (1): a.pdf" in said and "text recognition (1): a.pdf page 3" in said
    totals = [[(700, "Tiles."), (60, f"Total: {total}")] for total in (120, 75)]
    assert documents(pdf_file(tmp_path / "b.pdf", totals))[0].count("Total") == 2


def test_a_pdf_that_needs_a_password_says_so(tmp_path):
    lock = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'1' * 64}>/U<{'2' * 64}>>>"
    with pytest.raises(SelfsumError, match=r"a\.pdf cannot be read: it needs a password"):
        documents(pdf_file(tmp_path / "a.pdf", [[(700, "Fog.")]], lock))


@pytest.mark.parametrize(
    "text",
    [
        "If a<b and c>d, then x <y and 3 < 4 > 2.",
        "Write to <ann@example.org> about List<String>, <unk> and the <b> tag.",
        "Use <br> for a break, and `<p>a</p>` for a paragraph.",
        "<p> is the tag of a paragraph.",
        "<s> the ferry sank . </s> <t> fog fell . </t>",
        "AT&T's R&D; see ?a=1&copy=2&para=3 & more &c.",
        "2*3*4 = 24, 2**3 + 4**2 = 24, *sighs*, f**k that s**t, rated **** or *****.",
        "# Add them\n\ndef f(x):\n    return x * 2\n\nif __name__ == '__main__':\n    print(f(*args))",
        'int main() {\n  printf("<b>%s</b>", s);\n}',
        "# 1 fan of this show\n\nIt is *so* good",
        "my_list, __init__, _really_ and ____.",
        "  * one\n  * two\n\n1) three\r\n> four\n---\n\n\n# of items: 3\n\n#ferry ~5 or ~~6 [sic](1999)  ",
    ],
)
def test_plain_text_stays_exactly_as_it_is(text):
    assert shown(text) is text


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        (HTML, SHOWN),
        ("Fish &amp; chips&#8217; &lt;b&gt; &nosuch;\n a<b", "Fish & chips’ <b> &nosuch;\n a<b"),
        ("Good.<br /><br />Bad.<br>Mail <ann@example.org>", "Good.\n\nBad.\nMail <ann@example.org>"),
        ("<b>Ann:</b> Hi\n<b>Bo:</b> 10<sup>6</sup>, a<b or c>d", "Ann: Hi\nBo: 10⁶, a<b or c>d"),
        ("<p>One\n  line<p>Cut sho", "One line\n\nCut sho"),
        ('<div hidden><p style="display: none"><del>a</del></p></div><script>b</script><!-- c --><p>Fog</p>', "Fog"),
        ("<style>.a,#b{display:none}@media print{.c{display:none}}</style><p class=a>a<p class=c>Fog</p>", "Fog"),
        ("<ol start=3><li><p>a</li><li>b<ul><li>c</ul></ol>", "3. a\n\n4. b\n\nc"),
        ("<table><tr><td></td><td><p>0</p><p>or</p></td><td>0</td></tr></table>", "\t0 or\t0"),
        ("<table><tr><td>a</td><!-- c --><td>b</td></tr></table>", "a\tb"),
        (
            "<table><tr><td></td><td><h1>Sale</h1><table><tr><td><p>One</p><p>Two</p></table></table>",
            "Sale\n\nOne\n\nTwo",
        ),
        ("<style>.tab{display:none}.tab.open{display:block}</style><p class='tab open'>Fog</p>", "Fog"),
        ("Ann: Hi <br>\nBo: In <del>March</del> May\nCy: Good\n\nDi: Bye", "Ann: Hi\nBo: In May\nCy: Good\n\nDi: Bye"),
        ("**Sell?**\n\n[Bo]: no\n\nSee [this][1].\n\n[1]: https://example.org", "Sell?\n\n[Bo]: no\n\nSee this."),
        (
            "**Years**\n\n1999. Fog\n2005. Sun\n\nSo\n\n1. a\n1. b",
            "Years\n\n1999. Fog\n\n2005. Sun\n\nSo\n\n1. a\n\n2. b",
        ),
        ("**Use** __init__, x^*, y^*\n```\nif f(a):\n    b\n```", "Use __init__, x^*, y^*\n\nif f(a):\n    b"),
        ("<div>" + "<font>" * 3000 + "Deep</div>", "Deep"),
        ('<html><body style="display:none">a</body></html>', ""),
        ("In ~~March~~ May, 2*3*4 is a List<String>.\nSo `a_b` is.", "In May, 2*3*4 is a List<String>.\nSo a_b is."),
        ("# News\n\nSee [the plan](https://example.org).[^1]\n\n[^1]: Draft", "News\n\nSee the plan.\n\nDraft"),
    ],
)
def test_markup_gives_the_text_that_it_shows_and_only_once(text, seen):
    assert shown(shown(text)) == seen


def test_every_source_and_role_is_read_as_shown():
    for source in (HTML, [HTML], pd.DataFrame({"text": [HTML]})):
        assert documents(source) == [SHOWN] and documents(source, markup=False) == [HTML]
    assert column([{"references": [HTML, "a<b"]}], "references", FileSettings()) == [[SHOWN, "a<b"]]


def test_a_folder_is_read_or_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "older").mkdir()
    for name in ("a.txt", "a.md", "d.html", ".hidden.txt", "~$c.docx", "e.doc", "f.rtf", "g.odt"):
        (tmp_path / name).write_text("# Fog &amp;\n")
    pdf_file(tmp_path / "b.PDF", [[(400, "Orm won.")]])
    word_file(tmp_path / "c.docx", f"<w:p>{run('Ferries')}</w:p>")
    texts = {"a.md": "Fog &", "a.txt": "# Fog &amp;", "b": "Orm won.", "c": "Ferries", "d": "# Fog &"}
    assert {row["id"]: row["document"] for row in read_rows(tmp_path)} == texts
    said = capsys.readouterr().err
    assert "files of other kinds (3): e.doc, f.rtf, g.odt\n" in said and "folders (1): older\n" in said
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(SelfsumError, match=r'b\.PDF needs the package pypdfium2.*"\.\[documents\]"'):
        read_rows(tmp_path)


def test_files_beside_the_splits_are_named(tmp_path, rows, capsys):
    for name in ("train.jsonl", "train2.jsonl"):
        write_rows(rows, tmp_path / name)
    load_corpus(tmp_path)
    assert "no split (1): train2.jsonl" in capsys.readouterr().err


def test_a_folder_of_two_encodings_is_refused_before_a_model_is_loaded(tmp_path, capsys):
    for i in range(40):
        (tmp_path / f"{i:02}.txt").write_text("Café", encoding="cp1252" if i == 39 else "utf-8")
    for flags, cause in ([], "39.txt cannot be read as utf-8"), (["--encoding", "cp1252"], "00.txt is in UTF-8"):
        assert main(["summarize", str(tmp_path), "--model", str(tmp_path / "none"), *flags]) == 1
        assert cause in capsys.readouterr().err


def test_sheets_that_are_not_read_are_named(tmp_path, capsys):
    book = openpyxl.Workbook()
    for title, header in {"Notes": "note", "Old": "text", "May": "text", "Other": "body", "June": "text"}.items():
        sheet = book.create_sheet(title)
        sheet["A1"], sheet["A2"], sheet.sheet_state = header, title, "hidden" if title == "Old" else "visible"
    book.save(tmp_path / "a.xlsx")
    assert documents(tmp_path / "a.xlsx") == ["May", "June"]
    said = capsys.readouterr().err
    assert "hidden sheets (1): Old" in said and "other columns (2): Notes, Other" in said


def test_the_name_of_a_file_is_not_taken_for_a_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my notes.txt").touch()
    Path("news").mkdir()
    for name in ("articles.csv", "my notes.txt", ["my notes.txt"], "news"):
        with pytest.raises(SelfsumError, match=r"names a file.*Give Path\("):
            selfsum.summarize(name)
    assert documents(texts := ["news", "It is all in articles.csv"]) == texts


def test_a_stored_run_reads_its_data_as_it_began(tmp_path):
    (tmp_path / "config.json").write_text('{"stage": "rl", "data_fingerprint": ""}')
    stored = read_settings(tmp_path / "config.json")
    as_it_began = SourceSettings(markup=stored["markup"], folder_suffixes=stored["folder_suffixes"])
    for name in ("a.txt", "b.md"):
        (tmp_path / name).write_text(HTML)
    assert documents(tmp_path, **as_it_began.part(FileSettings)) == [HTML]
    write_rows([{"text": f"<p>Story {i}</p>"} for i in range(3)], tmp_path / "a.jsonl")
    for settings, start in ((as_it_began, "<p>Story"), (SourceSettings(), "Story")):
        assert load_corpus(tmp_path / "a.jsonl", settings).train[0]["document"].startswith(start)


def test_rows_that_a_run_saved_are_not_read_as_markup_again(tmp_path):
    files = [tmp_path / f"{i}.md" for i in range(3)]
    for file in files:
        file.write_text(f"Café {file.stem} types `**bold**` and `&amp;`.", encoding="cp1252")
    name, splits = name_rows(files, reading := {"encoding": "cp1252"})
    save_rows(splits, reading | {"dataset": tmp_path / name})
    given, saved = (load_corpus(source, SourceSettings(**reading)) for source in (files, tmp_path / name))
    assert given.fingerprint() == saved.fingerprint() and "**bold** and &amp;" in saved.train[0]["document"]


def points_into(result):
    "Whether the result has offsets, and each gives its text in the texts that came back."
    sentences = result["sentences"]
    spans = [("summary", span) for span in sentences] + [
        ("document", span) for s in sentences for span in s["evidence"]
    ]
    return bool(spans) and all(result[role][span["start"] : span["end"]] == span["text"] for role, span in spans)


def test_offsets_point_into_the_texts_that_come_back(tmp_path, capsys, random_checker, t5):
    from fastapi.testclient import TestClient

    from selfsum.apps.server import load_app

    checker, row = random_checker, {"document": HTML, "summary": "**Work** starts. It is May."}
    write_rows([row, {"document": "Fog fell.", "summary": "Fog."}], file := tmp_path / "a.jsonl")
    assert main(["check", str(file), "--checker", str(checker)]) == 0
    printed, plain = map(json.loads, capsys.readouterr().out.splitlines())
    served = TestClient(load_app(str(t5), checker=str(checker))).post("/check", json=row).json()
    called = selfsum.check(*row.values(), checker)
    assert main(["check", str(file), "--checker", str(checker), "--out", str(tmp_path / "b.jsonl")]) == 0
    written = read_rows(tmp_path / "b.jsonl")[0]
    assert written["input_document"] == HTML
    for result in (printed, written, served, vars(called) | called.as_dict()):
        assert (result["document"], result["summary"]) == (SHOWN, "Work starts. It is May.") and points_into(result)
    assert "document" not in plain
    summary = selfsum.summarize(HTML, t5, verify=True, checker=checker, predictor=t5, max_new_tokens=12)
    assert summary.document == SHOWN and points_into(vars(summary) | {"summary": summary})
