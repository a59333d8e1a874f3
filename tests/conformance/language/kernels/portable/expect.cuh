// Leaves the line of the first expectation that fails in `out[0]`.
#define EXPECT(...) (out[0] = out[0] != 0 || (__VA_ARGS__) ? out[0] : __LINE__)

// A value that the compiler cannot know, since it depends on the zero in `out[63]`.
#define OPAQUE(value) (out[63] == 0 ? (value) : decltype(value)())

template <class First, class Second> struct Same {
    enum { holds = 0 };
};
template <class Type> struct Same<Type, Type> {
    enum { holds = 1 };
};
#define EXPECT_TYPE(Type, ...) EXPECT(Same<Type, decltype(__VA_ARGS__)>::holds == 1)
