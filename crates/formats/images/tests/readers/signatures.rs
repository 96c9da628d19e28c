//! Kernel names.

use culprit_images::signature::{Class, Element, Number, demangle, parameters, short_name};

fn classes(name: &str) -> Vec<Class> {
    parameters(name).unwrap().into_iter().map(|parameter| parameter.class).collect()
}

fn pointer(to: Element, is_const: bool) -> Class {
    Class::Pointer { to, is_const }
}

#[test]
fn a_plain_kernel() {
    let name = "_Z7scatterPfPKii";
    assert_eq!((demangle(name).as_str(), short_name(name).as_str()), ("scatter(float*, int const*, int)", "scatter"));
    let [float, int] = [Number::F32, Number::I32].map(Element::Number);
    assert_eq!(classes(name), [pointer(float, false), pointer(int, true), Class::Scalar(int)]);
    assert_eq!(classes("_Z4idlev"), []);
    assert_eq!(short_name("__nv_static_25__0a1b2c3d_4_a_cu_4e5f6a7b__Z4fillPf"), "fill");
    assert_eq!(short_name("_ZN3cub17CUB_300001_SM_9006detail4scanEv"), "cub::detail::scan");
}

#[test]
fn an_unmangled_name_is_left_alone() {
    // A demangler would read `f` as the type `float`.
    for name in ["gather", "f", "", "_Z"] {
        assert_eq!((demangle(name).as_str(), short_name(name).as_str(), parameters(name)), (name, name, None));
    }
}

#[test]
fn element_types() {
    let expected = [
        pointer(Element::Pointer, false),
        pointer(Element::Void, true),
        pointer(Element::Vector(Number::F32, 3), false),
        Class::Scalar(Element::Vector(Number::U8, 4)),
        pointer(Element::Number(Number::F16), false),
        pointer(Element::Vector(Number::Bf16, 2), false),
        pointer(Element::Complex(Number::F64), false),
        pointer(Element::Unknown, false),
        Class::Other,
        Class::Other,
    ];
    assert_eq!(
        classes("_Z1kPPKfPKvP6float36uchar4P6__halfP14__nv_bfloat162PN3c107complexIdEEP8Particle4ViewPFviiE"),
        expected
    );
}

#[test]
fn templates_and_lambdas() {
    let name = "_ZN2ns12_GLOBAL__N_15applyIdZ4mainEUliiE_EEvPT_T0_";
    assert_eq!(short_name(name), "ns::(anonymous namespace)::apply");
    assert_eq!(classes(name), [pointer(Element::Number(Number::F64), false), Class::Other]);
}

#[test]
fn a_pack_of_pointers_is_not_misread() {
    assert!(!classes("_Z1kIJifEEvDpPT_").iter().any(|class| matches!(class, Class::Scalar(_))));
}

#[test]
fn a_name_too_deep_to_demangle_keeps_its_start() {
    let name = format!("_ZN6thrust6kernelI{}i{}EEvT_", "1AI".repeat(500), "E".repeat(500));
    assert_eq!(
        (demangle(&name), short_name(&name).as_str(), parameters(&name)),
        (name.clone(), "thrust::kernel", None)
    );
}
