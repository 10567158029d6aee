"""The programs of the sweep: Debian 12's filters, parsers and compilers, none of which opens a connection by default."""

import shlex
from dataclasses import dataclass
from pathlib import Path

GO_TOOLS = "/usr/lib/go-1.19/pkg/tool/linux_amd64"
GCC = "/usr/lib/gcc/x86_64-linux-gnu/12"

SAMPLES = {
    "text": b"pear 3\napple 10\n\n\tfig\t7\npear 3\n",
    "numbers": b"12 7\n1000003 12\n",
    "c": b"struct p { int x; };\nint f(struct p *p, int n) { while (n--) p->x += n; return p->x; }\n",
    "go": b"package p\nfunc F(n int) int { if n<2 { return n }; return F(n-1)+F(n-2) }\n",
    "rust": b'#[no_mangle]\npub extern "C" fn add(a: i32, b: i32) -> i32 { a + b }\n',
    "json": b'{"a": [1, 2.5, null], "b": {"c": "d"}}\n',
    "xml": b'<?xml version="1.0"?>\n<html><body id="a"><p>one &amp; two</p></body></html>\n',
    "markdown": b"# Title\n\n* one *two*\n* `three`\n",
    "roff": b".TH A 1\n.SH NAME\na \\- b\n",
    "assembly": b"nop\nret\n",
    "llvm": b"define i32 @f(i32 %a) {\n  %b = add i32 %a, 1\n  ret i32 %b\n}\n",
    "elf": Path("/usr/bin/true").read_bytes(),
}
"""Inputs for `cov` and `check`. A program whose sample is `found` gets the longest input of its suite."""

VARYING = {"shuf", "pr", "date", "re2c"}
"""The programs that print random numbers or the time."""

# Name, Debian package, sample, command.
TABLES = {
    "Go": f"""
        gofmt       golang-1.19-go   go        gofmt
        shfmt       shfmt            text      shfmt
        gojq        gojq             json      gojq .
        go-md2man   go-md2man        markdown  go-md2man
        minify      minify           json      minify --type json
        miller      miller           json      mlr --ijson --ocsv cat
        go-nm       golang-1.19-go   elf       {GO_TOOLS}/nm @@
        go-fix      golang-1.19-go   go        {GO_TOOLS}/fix
        go-buildid  golang-1.19-go   elf       {GO_TOOLS}/buildid @@
        go-compile  golang-1.19-go   go        {GO_TOOLS}/compile -p p -o /dev/null @@
    """,
    "Rust": """
        ripgrep     ripgrep          text      rg -n "p[a-z]+ [0-9]"
        hexyl       hexyl            text      hexyl
        bat         bat              json      batcat --color always --paging never -l json
        sd          sd               text      sd "(p+)" "<$1>"
        b3sum       b3sum            text      b3sum @@
        pulldown    pulldown-cmark   markdown  pulldown-cmark
        cbindgen    cbindgen         rust      cbindgen @@
        uu-sort     rust-coreutils   text      coreutils sort
        uu-wc       rust-coreutils   text      coreutils wc
        uu-od       rust-coreutils   text      coreutils od -c @@
        uu-cat      rust-coreutils   text      coreutils cat
        uu-tac      rust-coreutils   text      coreutils tac
    """,
    "C++": f"""
        cc1         cpp-12           c         {GCC}/cc1 -quiet -o - @@
        cc1plus     g++-12           c         {GCC}/cc1plus -quiet -fsyntax-only @@
        llvm-as     llvm-14          llvm      llvm-as-14 -o -
        llvm-nm     llvm-14          elf       llvm-nm-14 -D @@
        cppcheck    cppcheck         c         cppcheck --quiet --language=c @@
        z3          z3               found     z3 -smt2 @@
        gold        binutils         elf       ld.gold -o out @@
        troff       groff-base       roff      troff -Tascii
        tbl         groff-base       roff      tbl
        eqn         groff-base       roff      eqn
        pic         groff-base       roff      pic
        grotty      groff-base       found     grotty
        preconv     groff-base       roff      preconv
        uconv       icu-devtools     text      uconv -f utf-8 -t utf-16
        ragel       ragel            c         ragel -o out @@
        re2c        re2c             c         re2c @@
        astyle      astyle           c         astyle
        uncrustify  uncrustify       c         uncrustify -q -c /dev/null -l C
        gperf       gperf            numbers   gperf
        minisat     minisat          found     minisat -verb=0
        sassc       sassc            found     sassc --stdin
        jsonnet     jsonnet          json      jsonnet @@
        lzip        lzip             found     lzip -d
    """,
    "C": """
        python3     python3          text      /usr/bin/python3 -m ast
        perl        perl-base        text      perl -pe "s/(\\w+) (\\d+)/$2 $1/"
        pigz        pigz             text      pigz -n
        zstd        zstd             text      zstd -c
        xz          xz-utils         text      xz -c
        unxz        xz-utils         found     xz -dc
        unzstd      zstd             found     zstd -dc
        gunzip      gzip             found     gzip -dc
        bunzip2     bzip2            found     bzip2 -dc
        unlz4       lz4              found     lz4 -dc
        brotli      brotli           found     brotli -dc
        tar         tar              found     tar -tvf @@
        unzip       unzip            found     unzip -l @@
        file        file             elf       file @@
        readelf     binutils         elf       readelf -a @@
        objdump     binutils         elf       objdump -x @@
        strings     binutils         elf       strings @@
        as          binutils         assembly  as -o out
        c++filt     binutils         text      c++filt
        nasm        nasm             assembly  nasm -o out @@
        yasm        yasm             assembly  yasm -o out @@
        bison       bison            found     bison -fsyntax-only @@
        flex        flex             found     flex -t
        m4          m4               text      m4
        indent      indent           c         indent -st
        cflow       cflow            c         cflow @@
        ctags       universal-ctags  c         ctags --language-force=C -x @@
        jq          jq               json      jq .
        yajl        yajl-tools       json      json_reformat
        xmllint     libxml2-utils    xml       xmllint --nonet @@
        xmlwf       expat            xml       xmlwf
        tidy        tidy             xml       tidy -q
        cmark       cmark            markdown  cmark
        mandoc      mandoc           roff      mandoc
        msgfmt      gettext          found     msgfmt -o - @@
        xgettext    gettext          c         xgettext -L C --omit-header -o - @@
        openssl     openssl          found     openssl asn1parse -inform DER
        pngcheck    pngcheck         found     pngcheck -v @@
        djpeg       libjpeg-turbo-progs found  djpeg
        giftext     giflib-tools     found     giftext
        tiffinfo    libtiff-tools    found     tiffinfo @@
        tic         ncurses-bin      found     tic -c @@
        bc          bc               found     bc -q
        mawk        mawk             text      mawk "{ s[$1] += $2 } END { print s[\\"pear\\"] }"
        sed         sed              text      sed -E "s/(p+)e/\\1/;3d"
        grep        grep             text      grep -nP "p\\w+ \\d"
        diff        diffutils        text      diff /etc/debian_version @@
        patch       patch            found     patch --dry-run --batch
        datamash    datamash         numbers   datamash -W sum 1 mean 2
        iconv       libc-bin         text      iconv -f utf-8 -t utf-16
        dos2unix    dos2unix         text      dos2unix
        xxd         xxd              text      xxd -r
        hexdump     bsdextrautils    text      hexdump -C
        column      bsdextrautils    text      column -t
        sort        coreutils        text      sort -k2n
        shuf        coreutils        text      shuf
        tac         coreutils        text      tac
        split       coreutils        text      split -l 2
        cp          coreutils        text      cp @@ out
        date        coreutils        found     date -f @@
        factor      coreutils        numbers   factor
        numfmt      coreutils        numbers   numfmt --to=si
        pr          coreutils        text      pr -2
        tsort       coreutils        numbers   tsort
        sha256sum   coreutils        text      sha256sum
    """,
}


@dataclass(frozen=True)
class Program:
    """One row of a table."""

    language: str
    name: str
    package: str
    sample: str
    command: list[str]


PROGRAMS = [
    Program(language, name, package, sample, command)
    for language, table in TABLES.items()
    for name, package, sample, *command in map(shlex.split, table.strip().splitlines())
]
