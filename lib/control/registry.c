/* Which handler serves which method. */
#include "control/registry.h"

#include <stdlib.h>
#include <string.h>

#include "schema/missing.h"
#include "schema/words.h"
#include "util/feature.h"

static struct registration *registrations;
static size_t count;

const struct registration *registry_all(void)
{
	static const struct registration none;

	return registrations ? registrations : &none;
}

void registry_clear(void)
{
	free(registrations);
	registrations = NULL;
	count = 0;
}

static const struct registration *find(const char *name)
{
	for (const struct registration *entry = registry_all(); entry->method; entry++) {
		if (method_has_name(entry->method, name))
			return entry;
	}
	return NULL;
}

const struct registration *registry_find(const char *name, struct error *error)
{
	const struct registration *found = find(name);
	struct suggestion suggestion = { .typed = name };

	if (found || missing_check(name, error) < 0)
		return found;
	for (const struct registration *entry = registry_all(); entry->method; entry++)
		suggestion_offer(&suggestion, entry->method->name);
	if (strstr(name, RBD_METHOD_PREFIX) == name && !find(RBD_METHOD_PREFIX "create"))
		error_format(error, -ENOSYS, "'%.80s' needs the Ceph module: %s", name, RBD_METHOD_ADVICE);
	else if (suggestion.best)
		error_format(error, -ENOSYS, "Heddle has no method '%s'; the nearest is '%s'", name,
			     suggestion.best);
	else
		error_format(error, -ENOSYS, "Heddle has no method '%.80s'; rpc_get_methods lists them",
			     name);
	return NULL;
}

int registry_add(const struct handler *handlers, const struct method *methods, struct error *error)
{
	for (const struct handler *handler = handlers; handler->method; handler++) {
		const char *name = handler->method;
		const struct method *method = methods ? schema_find_in(methods, name) : schema_find(name);

		if (!method)
			return error_set(error, -EINVAL, "method %s has no descriptor", name);
		if (find(name))
			return error_set(error, -EEXIST, "method %s exists already", name);

		struct registration *larger = reallocarray(registrations, count + 2, sizeof(*larger));

		if (!larger)
			return error_set_errno(error, -ENOMEM, "cannot add method %s", name);
		registrations = larger;
		registrations[count++] = (struct registration){ method, handler };
		registrations[count] = (struct registration){ 0 };
	}
	return 0;
}
