use culprit_ptx::{Datum, Error, Linkage, Module, OperandKind, Position, Statement, StatementKind};

const TEXT: &str = r#"// A comment with a { in it
.version 8.7
.target sm_90a, debug
.address_size 64
.file 1 "dir\\na\303\257ve.cu", 1700000000, 42
.extern .func (.param .b32 result) vprintf(.param .b64 format, .param .b64 arguments);
.global .align 8 .u64 pointers[][2] = {{generic(table)+8}, {0xff00(scale), -1}};
.visible .entry scale(.param .u64 .ptr .global .align 16 data)
.reqntid 128
{
    .reg .b32 %r<3>, x; /* } */
    .pragma "nounroll";
    .loc 1 4 2, function_name $L__name+1, inlined_at 1 9 5
again:
    @!%p1 ld.shared::cta.v2.f32 {%f1, _}, [%r1+-2*4];
    {
    setp.lt.and.f32 p|q, 0f3F800000, -1.5e1, !%p2;
    signature: .callprototype (.param .b32 _) _ (.param .b64 _);
    call.uni (a), f, (b, c), signature;
    }
}
.section .debug_str { $L__name: .b8 95,102
.b8 0 }
"#;

fn statements(text: &str) -> Result<Vec<Statement>, Error> {
    let module = Module::parse(text)?;
    let initialised = module.variables.iter().try_for_each(|variable| variable.initial_values(text, |_, _| {}));
    let _ = (module.file(text, 1), module.string(text, "$L__name", 1), module.architecture(text));
    initialised.and(module.functions.iter().flat_map(|function| function.statements(text)).collect())
}

#[test]
fn declarations_are_read() {
    let module = Module::parse(TEXT).unwrap();
    assert_eq!((module.version, module.architecture(TEXT)), ((8, 7), Some(90)));
    assert!(TEXT[..module.header_end as usize].ends_with(".address_size 64"));
    assert_eq!(module.file(TEXT, 1).as_deref(), Some("dir\\naïve.cu"));
    assert_eq!(module.string(TEXT, "$L__name", 1).as_deref(), Some("f"));
    let [printf, scale] = &module.functions[..] else { panic!() };
    assert_eq!((printf.linkage, printf.body, printf.parameters.len()), (Linkage::Extern, None, 2));
    assert_eq!((scale.tuning(TEXT, ".reqntid"), scale.parameters[0].alignment()), (Some(&[128][..]), 8));
    assert_eq!(&TEXT[scale.parameter_list.unwrap()], ".param .u64 .ptr .global .align 16 data");
}

#[test]
fn an_initialiser_gives_its_array_a_length() {
    let variable = &Module::parse(TEXT).unwrap().variables[0];
    let mut values = Vec::new();
    variable.initial_values(TEXT, |index, datum| values.push((index, datum))).unwrap();
    assert_eq!(variable.dimensions, [2, 2]);
    assert!(matches!(
        values[..],
        [
            (0, Datum::Address { offset: 8, generic: true, mask: None, .. }),
            (2, Datum::Address { offset: 0, generic: false, mask: Some(0xff00), .. }),
            (3, Datum::Integer(-1)),
        ]
    ));
}

#[test]
fn a_statement_spans_exactly_its_text() {
    let spans: Vec<_> = statements(TEXT).unwrap().iter().map(|statement| &TEXT[statement.span]).collect();
    let lines: Vec<_> = TEXT.lines().skip(10).take(10).map(|line| line.trim().trim_end_matches(" /* } */")).collect();
    assert_eq!(spans, lines);
}

#[test]
fn operands_and_locations_are_read() {
    use OperandKind::*;
    let statements = statements(TEXT).unwrap();
    let StatementKind::Location(location) = statements[2].kind else { panic!() };
    assert_eq!(location.inlined_at, Some(Position { file: 1, line: 9, column: 5 }));
    let operands = |index: usize| match &statements[index].kind {
        StatementKind::Instruction(instruction) => {
            instruction.operands.iter().map(|it| it.kind.clone()).collect::<Vec<_>>()
        }
        other => panic!("{other:?}"),
    };
    assert!(matches!(operands(4)[..], [Vector(_), Address { base: Some(_), offset: -8 }]));
    assert!(matches!(operands(6)[..], [Pair(..), F32(0x3f80_0000), F64(bits), Not(_)] if bits == (-15f64).to_bits()));
    assert!(matches!(operands(8)[..], [List(_), Name { .. }, List(_), Name { .. }]));
}

#[test]
fn deep_nesting_is_an_error() {
    for opener in ["(", "[", "{", "-", "1?", "0xff("] {
        let nest = opener.repeat(100_000);
        assert!(statements(&format!(".version 8.0 .entry k() {{ mov.b32 a, {nest}; }}")).is_err());
        assert!(statements(&format!(".version 8.0 .global .u32 a = {nest};")).is_err());
    }
}
