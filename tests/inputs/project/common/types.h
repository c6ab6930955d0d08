#ifndef TYPES_H
#define TYPES_H
#ifdef USE_DOUBLE
typedef double real;
#else
typedef float real;
#endif
#endif
