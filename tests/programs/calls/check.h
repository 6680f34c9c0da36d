/* What the programs in this folder share. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #holds), exit(2)))
#define CASE(name) if (argc > 1 && !strcmp(argv[1], name))
#define RESERVED(function) _PACK_EMIS_IDS(EMIS_ID_RESERVE, function)
