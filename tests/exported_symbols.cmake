# Fails if the shared library exports its insides.
execute_process(COMMAND ${NM} --dynamic --defined-only --demangle ${LIBRARY}
                OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n" lines "${table}")
list(LENGTH lines count)
if(count LESS 50 OR count GREATER 300 OR table MATCHES " anymul::(cpu|gpu|Plan::State)::")
  message(FATAL_ERROR "${count} symbols are exported:\n${table}")
endif()
