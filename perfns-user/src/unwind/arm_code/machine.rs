//! What aarch64's instructions do to the stack and to the two registers that lead to a caller.

pub const FP: u32 = 29;
pub const LINK: u32 = 30;
pub const SP: u32 = 31;
/// `svc #0`
pub const SYSCALL: u32 = 0xd400_0001;

/// In terms of the registers and the memory at the start of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Number(i64),
    /// A register's value, plus an offset.
    Register(u32, i64),
    /// The word at such an address.
    Slot(u32, i64),
}

#[derive(Clone)]
pub struct Machine {
    registers: [Value; 32],
    /// Addresses, and what was stored there.
    stores: Vec<(Value, Value)>,
    pub has_made_syscall: bool,
}

/// `len` bits from bit `at` on.
pub fn field(word: u32, at: u32, len: u32) -> u32 {
    word >> at & ((1 << len) - 1)
}

pub fn signed_field(word: u32, at: u32, len: u32) -> i64 {
    ((word << (32 - at - len)) as i32 >> (32 - len)).into()
}

impl Value {
    fn plus(self, bytes: i64) -> Self {
        match self {
            Self::Register(base, offset) => Self::Register(base, offset.wrapping_add(bytes)),
            _ => Self::Unknown,
        }
    }
}

impl Machine {
    pub fn new() -> Self {
        let at_start =
            |number| if number >= FP { Value::Register(number, 0) } else { Value::Unknown };
        let registers = std::array::from_fn(|number| at_start(number as u32));
        Self { registers, stores: Vec::new(), has_made_syscall: false }
    }

    pub fn get(&self, register: u32) -> Value {
        self.registers[register as usize]
    }

    pub fn address_of(&self, value: Value) -> Option<Value> {
        self.stores.iter().find(|(_, stored)| *stored == value).map(|(address, _)| *address)
    }

    /// A function has been called, and has returned.
    pub fn call(&mut self) {
        self.registers[..FP as usize].fill(Value::Unknown);
        self.set(LINK, Value::Unknown);
    }

    /// For any instruction but a branch.
    pub fn run(&mut self, word: u32) {
        let (target, source) = (field(word, 0, 5), field(word, 5, 5));
        let sign = if field(word, 30, 1) == 0 { 1 } else { -1 };
        if word & 0xbf80_0000 == 0x9100_0000 {
            // add or sub, of a number
            let number = i64::from(field(word, 10, 12)) << (12 * field(word, 22, 1));
            self.set(target, self.get(source).plus(sign * number));
        } else if word & 0xbfe0_fc00 == 0x8b20_6000 {
            // The same of a register, which is how a large frame is made.
            let sum = match self.get(field(word, 16, 5)) {
                Value::Number(number) => self.get(source).plus(number.wrapping_mul(sign)),
                _ => Value::Unknown,
            };
            self.set(target, sum);
        } else if word & 0xff80_0000 == 0xd280_0000 && target != SP {
            // movz
            self.set(
                target,
                Value::Number(i64::from(field(word, 5, 16)) << (16 * field(word, 21, 2))),
            );
        } else if word == SYSCALL {
            self.has_made_syscall = true;
        } else if word & 0x3a00_0000 == 0x2800_0000 {
            self.transfer_pair(word);
        } else if word & 0x3b20_0000 == 0x3800_0000 {
            let (offset, mode) = (signed_field(word, 12, 9), field(word, 10, 2));
            let address = self.address(source, offset, mode);
            self.transfer_one(word, address);
        } else if word & 0x3b00_0000 == 0x3900_0000 {
            self.transfer_one(word, self.get(source).plus(8 * i64::from(field(word, 10, 12))));
        } else if may_write(word, target) {
            self.set(target, Value::Unknown);
        }
    }

    fn transfer_pair(&mut self, word: u32) {
        let (width, is_vector) = (field(word, 30, 2), field(word, 26, 1) == 1);
        let bytes = 4 << if is_vector { width } else { width / 2 };
        let offset = bytes * signed_field(word, 15, 7);
        let address = self.address(field(word, 5, 5), offset, field(word, 23, 2));
        if !is_vector {
            let address = if bytes == 8 { address } else { Value::Unknown };
            let is_load = field(word, 22, 1) == 1;
            self.transfer(field(word, 0, 5), address, is_load);
            self.transfer(field(word, 10, 5), address.plus(8), is_load);
        }
    }

    fn transfer_one(&mut self, word: u32, address: Value) {
        if field(word, 26, 1) == 0 {
            let address = if field(word, 30, 2) == 3 { address } else { Value::Unknown };
            self.transfer(field(word, 0, 5), address, field(word, 22, 2) != 0);
        }
    }

    /// Modes 1 and 3 add the offset to the base register, after and before the transfer.
    fn address(&mut self, base: u32, offset: i64, mode: u32) -> Value {
        let before = self.get(base);
        if mode % 2 == 1 {
            self.set(base, before.plus(offset));
        }
        if mode == 1 { before } else { before.plus(offset) }
    }

    fn transfer(&mut self, register: u32, address: Value, is_load: bool) {
        let stored = self.stores.iter().position(|(place, _)| *place == address);
        match (address, is_load) {
            // Here, that number stands for zero.
            _ if register == SP => drop(stored.map(|index| self.stores.remove(index))),
            (Value::Register(base, offset), true) => self.set(
                register,
                stored.map_or(Value::Slot(base, offset), |index| self.stores[index].1),
            ),
            (Value::Register(..), false) => {
                self.stores.retain(|(place, _)| *place != address);
                self.stores.push((address, self.get(register)));
            }
            (_, true) => self.set(register, Value::Unknown),
            (_, false) => {}
        }
    }

    fn set(&mut self, register: u32, value: Value) {
        self.registers[register as usize] = value;
    }
}

/// Whether an instruction that is not followed in detail may change the register in its low bits.
fn may_write(word: u32, register: u32) -> bool {
    let is_vector = matches!(field(word, 25, 3), 0b110 | 0b111);
    let is_system = word & 0xffc0_0000 == 0xd500_0000;
    // Only a logical operation with a number, as when the stack is realigned, and other sums.
    let can_name_sp = (word & 0x1f80_0000 == 0x1200_0000 && field(word, 29, 2) != 3)
        || word & 0x3f20_0000 == 0x0b20_0000;
    if register == SP { can_name_sp } else { register < FP || !(is_vector || is_system) }
}
