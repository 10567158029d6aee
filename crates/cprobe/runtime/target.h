/* Included before each source, so that the user's own compiler says what it compiles for.
   These words are replaced by the runtime. */
__probity_begin
#if defined __x86_64__ && defined __LP64__ && defined __linux__ && __STDC_HOSTED__
__probity_has_store
#elif defined __linux__ && __STDC_HOSTED__
__probity_other_linux
#endif
#ifdef __clang__
__probity_clang
#endif
#if defined __SANITIZE_THREAD__
__probity_thread_sanitizer
#elif defined __has_feature
#if __has_feature(thread_sanitizer)
__probity_thread_sanitizer
#endif
#endif
__probity_end
