/* The python3 command. The Dockerfile says why it is built anew. */
#include <Python.h>

int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
