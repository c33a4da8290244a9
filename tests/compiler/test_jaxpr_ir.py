import jax
import jax.numpy as jnp

from jaxlearn.compiler.jaxpr_ir import Program, interpret_operations


def test_interpret_operations_uses_default_rule_when_a_rule_is_missing_or_declines():
    def format_call(operation, *operands):
        return [f"{operation.primitive.name}({', '.join(operands)})"]

    def format_square(operation, left, right):
        return [f"{left}**2"] if left == right else None

    program = Program(jax.make_jaxpr(lambda x, y: jnp.sin(x * x) * y)(1.0, 2.0))
    environment = dict(zip(program.inputs, "xy"))
    interpret_operations(program.loop_operations, environment, format_call, {"mul": format_square})
    assert environment[program.outputs[0]] == "mul(sin(x**2), y)"
