//! The subcommands of ACL that have to know the passed commands too. The users are the relay's.

use super::access::{entry_for, name_of, permission};
use super::forward::{local_reply, run_locally};
use super::merge::items;
use crate::acl::Categories;
use crate::client::ClientId;
use crate::commands::wrong_arity;
use crate::relay::passthrough::catalog::{Entry, Facts};
use crate::relay::passthrough::state::Passthrough;
use crate::resp::{Argv, OwnedArgv};
use crate::server::{Outcome, Server};

/// `ACL DRYRUN username command [arg...]`. It gives the relay's verdict, and asks nobody.
pub fn dryrun(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let request = OwnedArgv::from_iter(argv.from(3));
    let request = request.whole();
    let row = server.commands.lookup(&request).ok();
    let is_watch = row.is_some_and(|row| server.commands[row].name == "watch");
    let facts = match entry_for(server, &request) {
        _ if is_watch => Facts::named("watch"),
        Entry::Listed(facts) => Some(facts),
        Entry::Unlisted if server.acl.knows_command(&request[0]) => None,
        Entry::Unlisted | Entry::Withheld => return run_locally(server, id, argv),
    };
    let Some(user) = server.acl.find(&argv[2]) else {
        return run_locally(server, id, argv);
    };
    if let Some(Facts { name, row, .. }) = facts
        && !row.takes(request.len())
    {
        return Err(wrong_arity(name));
    }
    let verdict = permission(server, user, facts, &request);
    let mut reply = server.clients.reply(id);
    match verdict {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(denial.explain(&argv[2], &name_of(facts, &request))),
    };
    Ok(())
}

/// `ACL CAT [category]`.
pub fn cat(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let Some(category) = argv.get(2).and_then(Categories::named) else {
        return run_locally(server, id, argv);
    };
    let ours = local_reply(server, id, argv)?;
    let ours = items(&ours);
    let passed = Passthrough::of(&mut server.extensions).catalog.passed();
    let passed = Vec::from_iter(passed.filter(|facts| facts.categories.intersects(category)));
    let mut reply = server.clients.reply(id);
    reply.array(ours.len() + passed.len()).raw(&ours.concat());
    for facts in passed {
        reply.bulk(facts.name);
    }
    Ok(())
}
