/* Lists of trusted certificates. They stay in DER, as parsing a system's worth is slow. */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"
#include "base/slice.h"

typedef LIST(struct slice) certificate_list;

/* Appends those of SSL_CERT_FILE, or else of the system's bundle, or else of its hashed folder. */
int trust_read_bundle(struct arena *arena, certificate_list *list, struct error *err);
/* Appends those in the folders of SSL_CERT_DIR. */
void trust_read_dirs(struct arena *arena, certificate_list *list);
void trust_append_pem(const certificate_list *list, struct buffer *out);
/* A JKS trust store whose password is "changeit". */
int trust_append_java_store(const certificate_list *list, struct buffer *out, struct error *err);
