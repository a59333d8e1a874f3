// Spells a kernel's signature into a symbol, where `compile::mangling` reads it.
#pragma once

namespace stream_executor {

// Its mangled name is all that matters.
template <class Subject> SE_DEVICE char probe;

// A function type, then the size of each parameter and the alignment of what it points to.
template <class Function, int... Numbers> struct Signature {};

template <class Pointee, class = void> struct AlignmentOf { static constexpr int value = 1; };
template <class Pointee> struct AlignmentOf<Pointee, decltype(void(sizeof(Pointee[1])))> {
    static constexpr int value = alignof(Pointee);
};

template <class Param> struct Passed {
    static constexpr int size = sizeof(Param);
    static constexpr int pointee_align = 1;
};
template <class Pointee> struct Passed<Pointee*> {
    static constexpr int size = sizeof(void*);
    static constexpr int pointee_align = AlignmentOf<Pointee>::value;
};
template <class Pointee> struct Passed<Pointee&> : Passed<Pointee*> {};

template <class Function, int... Numbers> struct Measuring {
    using Type = Signature<Function, Numbers...>;
    template <class Param>
    using Then = Measuring<Function, Numbers..., Passed<Param>::size, Passed<Param>::pointee_align>;
};

template <class Done, class... Params> struct MeasureAll : Done {};
template <class Done, class First, class... Rest>
struct MeasureAll<Done, First, Rest...> : MeasureAll<typename Done::template Then<First>, Rest...> {
};

template <class Function> struct Measure;
template <class... Params>
struct Measure<void(Params...)> : MeasureAll<Measuring<void(Params...)>, Params...> {};
template <class... Params> struct Measure<void(Params...) noexcept> : Measure<void(Params...)> {};

template <class Function> using SignatureOf = typename Measure<Function>::Type;

} // namespace stream_executor
